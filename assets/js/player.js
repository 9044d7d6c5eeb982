// Controls the player. It shows a video, a preview if the browser cannot play the original, or a still image.

import { $, pictureUrl } from "./dom.js";
import { poll } from "./server.js";

let file = null; // the description of the loaded file
let showsStills = false;
let stillTime = 0;
let previewing = null; // aborts the wait for a preview
let onTime = () => {};

export function start(callback) {
  const player = $("#player");
  onTime = callback;
  // An unsupported codec may raise no error, and only give a video width of zero.
  player.addEventListener("loadedmetadata", () => player.videoWidth || fallBack());
  player.addEventListener("error", () => player.getAttribute("src") && fallBack());
  player.addEventListener("timeupdate", () => showsStills || onTime(player.currentTime));
}

export const currentTime = () => (showsStills ? stillTime : $("#player").currentTime);

export const pause = () => $("#player").pause();

export function seek(time) {
  stillTime = time;
  // Seek slightly past the frame's start, because the browser may round the exact time to the previous frame.
  if (showsStills) showStill();
  else $("#player").currentTime = time + 0.002;
  onTime(time);
}

/** Load a file. `url` is the browser's local copy, which lets a video play while it is still uploading. */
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

/** Handle the end of the loaded file's upload. From then on, the server can provide stills and a preview. */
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
