// Fills the panel under the player with the video's transcript, or with search results from its speech and frames.

import { $, fill, make, thumbnail } from "./dom.js";
import { poll } from "./server.js";

const TYPING_MS = 350;

let video = null;
let lines = [];
let asking = new AbortController();

export function start() {
  let timer;
  $("#search").addEventListener("input", () => {
    clearTimeout(timer);
    timer = setTimeout(refresh, TYPING_MS);
  });
}

export function follow(chosen) {
  if (chosen?.id === video?.id && chosen?.subtitles === video?.subtitles) return;
  if (chosen?.id !== video?.id) $("#search").value = "";
  video = chosen && { id: chosen.id, subtitles: chosen.subtitles };
  show([], "");
  refresh();
}

export function markLine(time) {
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
  const query = new URLSearchParams({ q, subtitles: video.subtitles ?? "" });
  for await (const reply of poll(`${address}?${query}`, asking.signal)) {
    const found = reply.lines ?? [];
    show(found, reply.status || (q && !found.length ? "Nothing found." : ""));
  }
}

function show(found, status) {
  const frames = found.filter((line) => !line.text);
  lines = found.filter((line) => line.text).sort((a, b) => a.time - b.time);
  $("#finder-status").textContent = status;
  fill($("#found"), [video?.id, frames], () => frames.map((frame) => thumbnail(video.id, frame)));
  fill($("#lines"), lines, () =>
    lines.map(({ time, label, text }) =>
      make("button", { data: { action: "seek", target: time } }, make("time", {}, label), make("span", { dir: "auto" }, text)),
    ),
  );
}
