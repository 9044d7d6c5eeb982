// Manages the draft, which is the message being written: its text, its files, and the turn that it edits, if any.

import { $, fill, make, pictureUrl, showProblem } from "./dom.js";
import { memory } from "./memory.js";
import { act, upload } from "./server.js";

const MAX_FILES = 32;
const saved = memory("sessionStorage", "frametalk.draft");

// Each file has a `name`. It has a `status` while it uploads, and an `id` and a description once it is stored.
export let files = [];
let editing = null; // the turn being edited, and the draft that was set aside for the edit
let sending = false;
let changed = () => {};

export function onChange(callback) {
  changed = callback;
}

const storedIds = () => files.filter((file) => file.id).map((file) => file.id);

/** Keep the draft across reloads. Gradio also reloads the page by itself after it loses the server. */
export function keepAcrossReloads() {
  const kept = saved.read();
  if (kept?.text || kept?.files.length) restore(kept);
  addEventListener("pagehide", () => {
    const stored = files.filter((file) => file.id).map((file) => ({ ...file, url: undefined }));
    saved.write({ text: $("#question").value, files: stored });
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
      if (error.message) showProblem(error.message);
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
 * Send `suggestion` if it is given, or else the typed text. The box is cleared only once the server has the message.
 */
export async function send(suggestion) {
  const box = $("#question");
  if (sending || !(suggestion || box.value.trim() || files.length)) return;
  sending = true;
  showProblem("");
  changed();
  let sent = [...files];
  const typed = suggestion ? "" : box.value;
  await Promise.all(sent.map((file) => file.stored));
  sent = sent.filter((file) => !file.isReplaced);
  // If one of its files was rejected or removed in the meantime, the question stays in the box.
  if (sent.every((file) => files.includes(file))) {
    const text = suggestion || typed.trim() || "Describe this";
    if (await act("send", { text, files: sent.map((file) => file.id), turn: editing?.turn })) {
      files = files.filter((file) => !sent.includes(file));
      if (box.value.startsWith(typed)) box.value = box.value.slice(typed.length);
      if (editing) restore(leaveEditing());
      else if (files.length) watchFiles();
    }
  }
  sending = false;
  changed();
}

/** Put a message back into the draft, before the draft's current text and files. */
export function restore(draft) {
  const box = $("#question");
  box.value = [draft.text, box.value].filter(Boolean).join("\n");
  files = [...draft.files.filter((file) => !file.id || !storedIds().includes(file.id)), ...files];
  watchFiles();
  changed();
  box.focus();
}

export function edit(turn, draft) {
  cancelEdit();
  editing = { turn, text: $("#question").value, files };
  $("#question").value = "";
  files = [];
  restore(draft);
}

export function cancelEdit() {
  if (!editing) return;
  $("#question").value = "";
  files = [];
  restore(leaveEditing());
}

function leaveEditing() {
  const putAside = editing;
  editing = null;
  return putAside;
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
