// Renders the stage: the pane that shows the selected file, with a filmstrip of the frames that the model gets.

import { $, fill, make, thumbnail } from "./dom.js";
import * as finder from "./finder.js";
import * as player from "./player.js";

let selected = null; // an upload id, or a draft file that may not have an id yet
let loaded = { choice: null, id: undefined }; // the file in the player, and the id that the player last got for it
let aside = {}; // photos that were replaced in the draft by one of their regions, keyed by id
export let current = null;
export let videoCount = 0;

const idOf = (choice) => (typeof choice === "string" ? choice : choice?.id);
const isStaged = (file) => (file.kind ? file.kind !== "subtitles" : !/\.(srt|vtt|ass|ssa|sbv)$/i.test(file.name));

export function select(choice) {
  if (typeof choice === "string" || isStaged(choice)) selected = choice;
}

export function keepAside(file) {
  aside = file ? { [file.id]: file } : {};
}

/** Show what was sent. A photo that one of its regions replaced was not, so the region takes its place. */
export function showSent(files) {
  if (idOf(selected) in aside) selected = files.findLast((file) => file.is_cut)?.id ?? null;
  aside = {};
}

export function start() {
  player.start((time) => {
    const index = (current?.frames ?? []).findLastIndex((frame) => frame.time <= time);
    [...$("#filmstrip").children].forEach((button, at) => button.classList.toggle("current", at === index));
    finder.markLine(time);
  });
  finder.start();
}

export function render(state, draftFiles) {
  const drafted = draftFiles.filter(isStaged);
  const known = { ...aside, ...Object.fromEntries(Object.entries(state.files).filter(([, f]) => isStaged(f))) };
  for (const file of drafted) if (file.id) known[file.id] ??= file;
  const uploading = drafted.filter((file) => !file.id);
  current = uploading.includes(selected)
    ? selected
    : (known[idOf(selected)] ?? [...Object.values(known), ...uploading].at(-1));
  videoCount = Object.values(known).filter((file) => file.duration).length;
  $("#app").classList.toggle("has-media", Boolean(current));
  $("#app").classList.toggle("is-tall", Boolean(current?.is_tall));
  $(".stage").dataset.kind = current?.kind ?? "";
  load(drafted);
  finder.follow(current?.duration ? current : null);
  if (!current) return;

  const frames = current.frames ?? [];
  $("#file-name").textContent = current.name;
  $("#file-details").textContent = [current.details, current.seen].filter(Boolean).join(" · ");
  $("#file-status").textContent = current.status ?? "";
  fill($("#filmstrip"), [current.id, frames], () => frames.map((frame) => thumbnail(current.id, frame)));
  [...$("#filmstrip").children].forEach((button, index) => {
    button.classList.toggle("unwatched", index >= (current.watched ?? Infinity));
  });
  fill($("#marks"), [current.id, current.marks], () => (current.marks ?? []).map(markButton));
  const others = Object.keys(known).length > 1 ? Object.values(known) : [];
  fill($("#file-list"), [current.id, others.map((file) => [file.id, file.name])], () => others.map(fileButton));
}

/** Load the current file into the player if it has changed. A video is not reloaded when its upload finishes. */
function load(draftFiles) {
  const { choice, id } = loaded;
  if (current && (choice === current || (current.id && idOf(choice) === current.id))) {
    if (id !== current.id) player.stored(current);
    loaded.id = current.id;
  } else if (current || choice) {
    const local = draftFiles.find((file) => file === current || (file.id && file.id === current?.id));
    loaded = { choice: local ?? current?.id ?? null, id: current?.id };
    player.load(current, local?.url);
  }
}

/** Place one span that was found on the strip under the player. */
function markButton({ start, end, sure, label }) {
  const button = make("button", { className: sure ? "" : "possible", title: label, ariaLabel: label, data: { action: "seek", target: start } });
  const percent = (seconds) => `${(100 * seconds) / current.duration}%`;
  Object.assign(button.style, { left: percent(start), width: percent(end - start) });
  return button;
}

function fileButton(file) {
  const properties = { className: "plain", ariaPressed: file.id === current.id };
  const label = file.is_cut ? file.details : file.name;
  return make("button", { ...properties, data: { action: "show", target: file.id } }, label);
}
