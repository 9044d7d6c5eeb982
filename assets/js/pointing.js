// The buttons that point the next question at a part of the file on the stage.

import { $, clock, pictureUrl, showProblem } from "./dom.js";
import * as draft from "./draft.js";
import { markRegion } from "./marking.js";
import * as player from "./player.js";
import { cut } from "./server.js";
import * as stage from "./stage.js";

let rangeStart = null; // a video's id, and a time in it

/** With several videos in the chat, the question has to say which. */
export const namingVideo = (before) => (stage.videoCount > 1 ? `${before}${stage.current.name}` : "");

export function attachFrame() {
  player.pause();
  attachCut(stage.current, player.currentTime(), null);
}

export async function attachRegion() {
  player.pause();
  const [file, time] = [stage.current, player.currentTime()];
  const mask = await markRegion(pictureUrl(file.id, "still", time)).catch(() => showProblem("That picture could not be opened."));
  if (mask) attachCut(file, time, mask);
}

/** The first press takes the range's start from the player, and the second its end. */
export function markRange() {
  const [id, time] = [stage.current.id, player.currentTime()];
  const start = rangeStart?.id === id ? rangeStart.time : null;
  rangeStart = start === null ? { id, time } : null;
  if (start === null) return;
  const [first, last] = [start, time].sort((a, b) => a - b).map(clock);
  const words = first === last ? `At ${first}` : `Between ${first} and ${last}`;
  $("#question").value = `${words}${namingVideo(" in ")}, ${$("#question").value}`;
  $("#question").focus();
}

export function render() {
  const isOpen = rangeStart && rangeStart.id === stage.current?.id;
  $("#range").ariaPressed = Boolean(isOpen);
  $("#range").textContent = isOpen ? `From ${clock(rangeStart.time)} to here` : "Start a range";
}

function attachCut(file, time, mask) {
  stage.select(file.id);
  // A photo that has not been sent gives way to its region, which is quicker, and clearer to the model.
  const replaced = file.kind === "image" ? file.id : null;
  if (replaced) stage.keepAside({ ...file, status: "", seen: "" });
  draft.attachStored(file.name, cut(file.id, time, mask), replaced);
}
