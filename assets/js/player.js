// Controls the player. It plays a video or sound, a preview if the browser cannot play the original, or a still image.

import { $, pictureUrl } from "./dom.js";
import { poll, request } from "./network.js";

// A player counts by the file's own clock. If that starts later than this, the preview is played, whose clock starts at
// zero. Otherwise the time in the player's controls would not be the time in the answers.
const MAX_START = 0.5;
const UNPLAYABLE = "This browser cannot play this file as it is.";

let file = null; // the description of the loaded file
let showsStills = false;
let stillTime = 0;
let previewing = null; // aborts the wait for a preview
let onTime = () => {};
let hasRetried = false;
let captions = [];
let captionTrack = null;

const isPlayable = () => (file?.id ? Boolean(file.duration) : /^(video|audio)\//.test(file?.type ?? ""));
const isSound = () => (file?.id ? file.kind === "audio" : file?.type?.startsWith("audio/"));
const offset = () => (previewing ? 0 : (file?.start ?? 0));

export function start(callback) {
  const player = $("#player");
  onTime = callback;
  // An unsupported codec may raise no error, and only give a video width of zero.
  player.addEventListener("loadedmetadata", () => player.videoWidth || isSound() || fallBack());
  player.addEventListener("loadedmetadata", () => setCaptions(captions));
  player.addEventListener("error", () => player.getAttribute("src") && recover());
  addEventListener("reconnected", () => (hasRetried = false));
  player.addEventListener("timeupdate", () => showsStills || onTime(currentTime()));
}

export const currentTime = () => (showsStills ? stillTime : Math.max($("#player").currentTime - offset(), 0));

export const pause = () => $("#player").pause();

export function seek(time) {
  stillTime = time;
  // Seek slightly past the frame's start, because the browser may round the exact time to the previous frame.
  if (showsStills) showStill();
  else $("#player").currentTime = time + offset() + 0.002;
  onTime(time);
}

/** Show these lines of the transcript as captions. The player's own menu turns them off. */
export function setCaptions(lines) {
  captions = lines;
  if (!captionTrack && !lines.length) return;
  captionTrack ??= Object.assign($("#player").addTextTrack("captions", "Transcript"), { mode: "showing" });
  const { mode } = captionTrack;
  captionTrack.mode = "hidden"; // A disabled track does not list its cues.
  for (const cue of [...captionTrack.cues]) captionTrack.removeCue(cue);
  for (const { time, end, text } of lines) {
    const escaped = text.replaceAll("&", "&amp;").replaceAll("<", "&lt;");
    captionTrack.addCue(new VTTCue(time + offset(), end + offset(), escaped));
  }
  captionTrack.mode = mode;
}

/** Load a file. `url` is the browser's local copy, which lets a video play while it is still uploading. */
export function load(chosen, url) {
  const player = $("#player");
  previewing?.abort();
  [file, previewing, stillTime, hasRetried] = [chosen, null, 0, false];
  showsStills = !isPlayable();
  player.hidden = showsStills;
  $("#still").hidden = $("#unplayable").hidden = true;
  if (showsStills || file.start > MAX_START) {
    player.removeAttribute("src");
    player.load();
    if (showsStills) showStill();
    else fallBack();
  } else {
    player.src = url ?? `page/uploads/${file.id}`;
  }
}

/** Handle the end of the loaded file's upload. From then on, the server can provide stills and a preview. */
export function stored(description) {
  file = description;
  if (showsStills || !isPlayable() || file.start > MAX_START) load(file);
}

/** A failed download looks like an unsupported format, so a stored file gets a second try once the server answers. */
async function recover() {
  const [player, failed] = [$("#player"), file];
  if (hasRetried || player.src.startsWith("blob:")) return fallBack();
  const time = currentTime() || stillTime;
  await request("GET", new URL("../../../health", import.meta.url)).catch(() => {});
  if (failed !== file) return;
  hasRetried = true;
  player.load();
  seek(time);
}

function fallBack() {
  pause();
  showsStills = $("#player").hidden = true;
  showStill();
  if (previewing) return say("This browser cannot play this file, but the model can still use it.");
  say(UNPLAYABLE);
  if (file.id) awaitPreview();
}

async function awaitPreview() {
  const player = $("#player");
  const form = player.canPlayType('video/mp4; codecs="avc1.64001f, mp4a.40.2"') ? "mp4" : "webm";
  const address = `page/uploads/${file.id}/preview`;
  previewing = new AbortController();
  for await (const { pending, failed, status } of poll(`${address}?form=${form}`, previewing.signal)) {
    say(`${UNPLAYABLE} ${status}`);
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
  if (!file?.has_picture) return;
  Object.assign($("#still"), { src: pictureUrl(file.id, "still", stillTime), alt: file.name, hidden: false });
}
