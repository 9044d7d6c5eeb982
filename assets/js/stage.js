// The one player, with the filmstrip of the frames that the model gets.

import { $, fill, make } from "./dom.js";
import { pictureUrl } from "./server.js";

let selected = null; // an upload's id, or a draft's file that may not have one yet
let loaded = null; // the same, for what the player holds
let current = null;

const idOf = (choice) => (typeof choice === "string" ? choice : choice?.id);

export function select(choice) {
  selected = choice;
}

export function start() {
  const player = $("#player");
  // A codec that the browser lacks may raise no error, only an empty picture.
  player.addEventListener("loadedmetadata", () => player.videoWidth || fallBackToStills());
  player.addEventListener("error", fallBackToStills);
  player.addEventListener("timeupdate", () => markFrame(player.currentTime));
}

export function seek(time) {
  // A little past the frame's start, which the browser may round to the frame before.
  if ($("#unplayable").hidden) $("#player").currentTime = time + 0.002;
  else showStill(time);
  markFrame(time);
}

export function render(state, draftFiles) {
  const known = { ...state.files };
  for (const file of draftFiles) if (file.id) known[file.id] ??= file;
  const uploading = draftFiles.filter((file) => !file.id);
  current = uploading.includes(selected)
    ? selected
    : (known[idOf(selected)] ?? [...Object.values(known), ...uploading].at(-1));
  $("#app").classList.toggle("has-media", Boolean(current));
  load(draftFiles);
  if (!current) return;

  const frames = current.frames ?? [];
  $("#file-name").textContent = current.name;
  $("#file-details").textContent = [current.details, current.seen].filter(Boolean).join(" · ");
  $("#file-status").textContent = current.status ?? "";
  fill($("#filmstrip"), [current.id, frames], () => frames.map(thumbnail));
  [...$("#filmstrip").children].forEach((button, index) => {
    button.classList.toggle("unwatched", index >= (current.watched ?? Infinity));
  });
  const others = Object.keys(known).length > 1 ? Object.values(known) : [];
  fill($("#file-list"), [current.id, others.map((file) => file.id)], () => others.map(fileButton));
}

/** A video plays from the browser's own copy from the moment it is chosen, and is not loaded twice. */
function load(draftFiles) {
  const player = $("#player");
  const same = current && (loaded === current || (current.id && idOf(loaded) === current.id));
  if (same && !player.hidden) return;
  if (same && (!current.id || $("#still").dataset.id === current.id)) return;

  const local = draftFiles.find((file) => file === current || (file.id && file.id === current?.id));
  const isVideo = current?.kind === "video" || (!current?.id && current?.type?.startsWith("video/"));
  loaded = local ?? current?.id ?? null;
  $("#unplayable").hidden = true;
  player.hidden = !isVideo;
  $("#still").hidden = true;
  $("#still").dataset.id = "";
  if (isVideo) {
    player.src = local?.url ?? `page/uploads/${current.id}`;
  } else {
    player.removeAttribute("src");
    player.load();
    showStill(0);
  }
}

function fallBackToStills() {
  $("#player").pause();
  $("#player").hidden = true;
  $("#unplayable").hidden = false;
  showStill(current?.frames?.[0]?.time ?? 0);
}

function showStill(time) {
  if (!current?.id) return;
  Object.assign($("#still"), { src: pictureUrl(current.id, "still", time), alt: current.name, hidden: false });
  $("#still").dataset.id = current.id;
}

function markFrame(time) {
  const index = (current?.frames ?? []).findLastIndex((frame) => frame.time <= time);
  [...$("#filmstrip").children].forEach((button, at) => button.classList.toggle("current", at === index));
}

function thumbnail({ time, label }) {
  return make(
    "button",
    { ariaLabel: `Go to ${label}`, data: { action: "seek", target: time } },
    make("img", { src: pictureUrl(current.id, "thumbnail", time), alt: "" }),
    make("span", {}, label),
  );
}

function fileButton(file) {
  const properties = { className: "plain", ariaPressed: file.id === current.id };
  return make("button", { ...properties, data: { action: "show", target: file.id } }, file.name);
}
