// Fills the panel under the player with the video's transcript, or with search results from its speech and
// on-screen text. Enter sends the search to the chat as /find, which also checks the frames.

import { $, fill, make } from "./dom.js";
import { poll } from "./network.js";
import { setCaptions } from "./player.js";

const TYPING_MS = 350;

let video = null;
let lines = [];
let pages = 1;
let asking = new AbortController();

export function start() {
  let timer;
  $("#search").addEventListener("input", () => {
    clearTimeout(timer);
    pages = 1;
    timer = setTimeout(refresh, TYPING_MS);
  });
}

export function showMore() {
  pages += 1;
  refresh();
}

export function follow(chosen) {
  if (chosen?.id === video?.id && chosen?.subtitles === video?.subtitles) return;
  if (chosen?.id !== video?.id) $("#search").value = "";
  $("#search").placeholder = chosen?.has_picture ? "Search words; Enter checks frames" : "Search words";
  video = chosen && { ...chosen };
  show([], "", 0);
  offerTranscript([], false);
  refresh();
}

export function markLine(time) {
  if ($("#search").value.trim()) return; // results are in order of rank, not of time
  const index = lines.findLastIndex((line) => line.time <= time + 0.01);
  const [list, old] = [$("#lines"), $("#lines .current")];
  const line = list.children[index];
  if (line === old) return;
  old?.classList.remove("current");
  line?.classList.add("current");
  // scrollIntoView is not used, because it would also scroll the player out of view.
  if (line && !list.matches(":hover")) list.scrollTop = line.offsetTop - list.clientHeight / 3;
}

async function refresh() {
  asking.abort();
  asking = new AbortController();
  if (!video) return;
  const q = $("#search").value.trim();
  const address = `page/uploads/${video.id}/${q ? "search" : "transcript"}`;
  const query = new URLSearchParams({ q, pages, subtitles: video.subtitles ?? "" });
  for await (const reply of poll(`${address}?${query}`, asking.signal)) {
    const found = reply.lines ?? [];
    if (!q) offerTranscript(found, !reply.pending);
    const nothing = video.has_picture ? "Not in the speech or the text. Press Enter to check the frames." : "Not in the speech.";
    show(found, reply.status || (q && !found.length ? nothing : ""), reply.more);
  }
}

function offerTranscript(transcript, isComplete) {
  setCaptions(transcript);
  $("#downloads").hidden = !(transcript.length && isComplete);
  for (const link of $("#downloads").querySelectorAll("a")) {
    link.href = `page/uploads/${video?.id}/transcript.${link.dataset.form}?subtitles=${video?.subtitles ?? ""}`;
  }
}

function show(found, status, more) {
  lines = found;
  $("#finder-status").textContent = status;
  fill($("#lines"), [lines, more], () => [
    ...lines.map(({ time, label, text, kind }) =>
      make(
        "button",
        { data: { action: "seek", target: time } },
        make("time", {}, label),
        make("span", { dir: "auto" }, text),
        ...(kind === "written" ? [make("small", {}, "on screen")] : []),
      ),
    ),
    ...(more ? [make("button", { className: "more", data: { action: "more" } }, `Show more (${more} left)`)] : []),
  ]);
}
