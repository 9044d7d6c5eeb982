// The picture on the stage: a video, its preview where the browser cannot play it, or a still.

import { $, pictureUrl } from "./dom.js";
import { poll } from "./server.js";

let file = null; // what is loaded, as the stage knows it
let showsStills = false;
let stillTime = 0;
let previewing = null; // aborts the wait for a preview
let onTime = () => {};

export function start(callback) {
  const player = $("#player");
  onTime = callback;
  // A codec that the browser lacks may raise no error, only an empty picture.
  player.addEventListener("loadedmetadata", () => player.videoWidth || fallBack());
  player.addEventListener("error", () => player.getAttribute("src") && fallBack());
  player.addEventListener("timeupdate", () => showsStills || onTime(player.currentTime));
}

export const currentTime = () => (showsStills ? stillTime : $("#player").currentTime);

export const pause = () => $("#player").pause();

export function seek(time) {
  stillTime = time;
  // A little past the frame's start, which the browser may round to the frame before.
  if (showsStills) showStill();
  else $("#player").currentTime = time + 0.002;
  onTime(time);
}

/** `url` is the browser's own copy, from which a video plays while it is still being uploaded. */
export function load(chosen, url) {
  const player = $("#player");
  previewing?.abort();
  [file, previewing, stillTime] = [chosen, null, 0];
  showsStills = !(file?.kind === "video" || (!file?.id && file?.type?.startsWith("video/")));
  player.hidden = showsStills;
  $("#still").hidden = $("#unplayable").hidden = true;
  if (showsStills) {
    player.removeAttribute("src");
    player.load();
    showStill();
  } else {
    player.src = url ?? `page/uploads/${file.id}`;
  }
}

/** The loaded file has now been stored, and so has pictures and can have a preview. */
export function stored(description) {
  file = description;
  if (!showsStills) return;
  if (file.kind === "video") fallBack();
  else showStill();
}

function fallBack() {
  pause();
  showsStills = $("#player").hidden = true;
  showStill();
  if (previewing) return say("This browser cannot play this video, but the model can see it. Pick a frame below.");
  say("This browser cannot play this video.");
  if (file.id) awaitPreview();
}

async function awaitPreview() {
  const player = $("#player");
  const form = player.canPlayType('video/mp4; codecs="avc1.64001f, mp4a.40.2"') ? "mp4" : "webm";
  const address = `page/uploads/${file.id}/preview`;
  previewing = new AbortController();
  for await (const { pending, failed, status } of poll(`${address}?form=${form}`, previewing.signal)) {
    say(`This browser cannot play this video. ${status}`);
    if (pending || failed) continue;
    player.src = `${address}.${form}`;
    showsStills = player.hidden = false;
    $("#still").hidden = $("#unplayable").hidden = true;
    seek(stillTime);
  }
}

function say(text) {
  Object.assign($("#unplayable"), { textContent: text, hidden: false });
}

function showStill() {
  if (!file?.id) return;
  Object.assign($("#still"), { src: pictureUrl(file.id, "still", stillTime), alt: file.name, hidden: false });
}
