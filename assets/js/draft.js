// Manages the draft, which is the message being written: its text, its files, and the turn that it edits, if any.

import { $, fill, make, pictureUrl } from "./dom.js";
import { memory } from "./memory.js";
import { randomKey } from "./network.js";
import { addProblem, showProblem } from "./problems.js";
import { act, currentPlace } from "./server.js";
import * as unsaved from "./unsaved.js";
import { upload } from "./uploads.js";

const MAX_FILES = 32;
const saved = memory("sessionStorage", "frametalk.draft");

// Each file has a `name`. It has a `status` while it uploads, and an `id` and a description once it is stored.
export let files = [];
let editing = null; // the `chat` and `turn` being edited, its `original` text, and the draft that was set `aside`
let sending = false;
let changed = () => {};

export function onChange(callback) {
  changed = callback;
}

const storedIds = () => files.filter((file) => file.id).map((file) => file.id);

/** Return what can be stored of some files. */
const storable = (chosen) => chosen.filter((file) => file.id).map((file) => ({ ...file, url: undefined }));

/** Keep the draft, and the edit that it may be, across reloads. A phone may drop a hidden page without a warning. */
export function keepAcrossReloads() {
  const kept = saved.read();
  editing = kept?.editing ?? null;
  if (kept?.text || kept?.files.length) restore(kept);
  if (editing?.chat !== currentPlace().chat) stopEditing();
  for (const name of kept?.uploading ?? []) addProblem(`The reload ended the upload of ${name}; attach it again.`);
  const save = () => {
    const aside = editing && { ...editing.aside, files: storable(editing.aside.files) };
    const uploading = files.filter((file) => !file.id).map((file) => file.name);
    saved.write({ text: $("#question").value, files: storable(files), uploading, editing: editing && { ...editing, aside } });
  };
  addEventListener("pagehide", save);
  document.addEventListener("visibilitychange", save);
  unsaved.whenLost((message) => {
    restore(message);
    addProblem("The server restarted before it had saved your message, so the message is back in the box.");
  });
}

/** Have the server prefill the draft's files. Call this again whenever the prompt before them may have changed. */
export function watchFiles() {
  return act("attach", { files: editing ? [] : storedIds() });
}

export function attach(chosen) {
  showProblem("");
  if (files.length + chosen.length > MAX_FILES) {
    showProblem(`A message can have at most ${MAX_FILES} files.`);
    return;
  }
  for (const blob of chosen) {
    const aborter = new AbortController();
    const file = { name: blob.name, status: "Uploading", aborter, type: blob.type, url: URL.createObjectURL(blob) };
    const onProgress = (share) => {
      file.status = share < 1 ? `Uploading ${Math.floor(share * 100)}%` : "Opening";
      changed();
    };
    add(file, upload(blob, aborter.signal, onProgress));
    changed(file);
  }
}

/** Attach a file that the server is still creating. It replaces the draft's file with the id `replacing`, if any. */
export function attachStored(name, making, replacing) {
  showProblem("");
  const stored = making.then((description) => {
    for (const file of files) file.isReplaced = Boolean(replacing) && file.id === replacing;
    files = files.filter((file) => !file.isReplaced);
    return description;
  });
  add({ name, status: "Cutting", aborter: new AbortController() }, stored);
  changed();
}

function add(file, storing) {
  file.stored = storing
    .then((description) => {
      Object.assign(file, description, { status: "" });
      watchFiles();
    })
    .catch((error) => {
      files = files.filter((other) => other !== file);
      if (error.message) addProblem(error.message);
    })
    .finally(() => changed());
  files.push(file);
  $("#question").focus();
}

export async function remove(index) {
  const [file] = files.splice(index, 1);
  changed();
  if (!file.id) return file.aborter.abort();
  await act("detach", { files: [file.id] });
  await watchFiles();
}

/**
 * Send `suggestion` if it is given, or else the typed text, to the chat that is open now. The box is cleared only once
 * the server has the message. Resolve to the files that were sent, or to null.
 */
export async function send(suggestion) {
  const box = $("#question");
  if (sending || !(suggestion || box.value.trim() || files.length)) return null;
  sending = true;
  showProblem("");
  changed();
  const [typed, place, edit, key] = [suggestion ? "" : box.value, currentPlace(), editing, randomKey()];
  const text = suggestion || typed.trim() || "Describe this";
  let sent = [...files];
  await Promise.all(sent.map((file) => file.stored));
  sent = sent.filter((file) => !file.isReplaced);
  // If one of its files was rejected or removed in the meantime, the question stays in the box.
  const isSent =
    sent.every((file) => files.includes(file)) &&
    (await act("send", { ...place, key, text, files: sent.map((file) => file.id), turn: edit?.turn }));
  sending = false;
  if (isSent) {
    unsaved.keep(key, { text, files: storable(sent) });
    files = files.filter((file) => !sent.includes(file));
    if (box.value.startsWith(typed)) box.value = box.value.slice(typed.length);
    if (edit) restore(leaveEditing());
    else if (files.length) watchFiles();
  } else if (editing?.chat !== currentPlace().chat) {
    stopEditing();
  }
  changed();
  return isSent ? sent : null;
}

/** Put a message back into the draft, before the draft's current text and files. */
export function restore(message) {
  const box = $("#question");
  ({ text: box.value, files } = joined(message, { text: box.value, files }));
  watchFiles();
  changed();
  box.focus();
}

function joined(first, second) {
  const isNew = (file) => !file.id || !second.files.some(({ id }) => id === file.id);
  return {
    text: [first.text, second.text].filter(Boolean).join("\n"),
    files: [...first.files.filter(isNew), ...second.files],
  };
}

/** Take back an undone message. During an edit it waits with the draft, unless it is the one being edited. */
export function takeBack(message) {
  if (!editing) restore(message);
  else if (message.text === editing.original) editing.isUndone = true;
  else editing.aside = joined(message, editing.aside);
}

export function edit(turn, message) {
  if (sending) return;
  stopEditing();
  editing = { chat: currentPlace().chat, turn, original: message.text, aside: { text: $("#question").value, files } };
  $("#question").value = "";
  files = [];
  restore(message);
}

/** End an edit that the user did not cancel. What was changed in it stays in the box, after the earlier draft. */
export function stopEditing() {
  if (!editing || sending) return;
  if ($("#question").value === editing.original) cancelEdit();
  else restore(leaveEditing());
}

export function cancelEdit() {
  if (!editing || sending) return;
  // If the turn was undone meanwhile, the box has its only copy.
  if (!editing.isUndone) [$("#question").value, files] = ["", []];
  restore(leaveEditing());
}

function leaveEditing() {
  const { aside } = editing;
  editing = null;
  return aside;
}

export function render(state) {
  const box = $("#question");
  box.style.height = "auto";
  box.style.height = `${box.scrollHeight}px`;
  $("#send").disabled = sending || !(box.value.trim() || files.length);
  $("#stop").hidden = !state.answering;
  $("#editing").hidden = !editing;
  $("#suggestions").hidden = !files.length || Boolean(box.value || editing || sending);

  const notices = state.notices.filter(Boolean);
  fill($("#draft-notices"), notices, () => notices.map((text) => make("p", { className: "notice" }, text)));
  fill($("#tray"), files.map((file) => [file.name, file.id]), () => files.map(chip));
  files.forEach((file, index) => {
    const status = file.status || [file.is_cut && file.details, state.files[file.id]?.status].filter(Boolean).join(" · ");
    $("#tray").children[index].querySelector("small").textContent = status || file.details;
  });
}

function chip(file, index) {
  const middle = ((file.duration ?? 0) / 2).toFixed(1);
  const hasPicture = file.has_picture;
  const picture = hasPicture ? make("img", { src: pictureUrl(file.id, "thumbnail", middle), alt: "" }) : make("i");
  const remover = { className: "tool", ariaLabel: `Remove ${file.name}`, data: { action: "remove", target: index } };
  return make(
    "div",
    { className: "sent-file" },
    picture,
    make("span", {}, make("b", {}, file.name), make("small")),
    make("button", remover, "×"),
  );
}
