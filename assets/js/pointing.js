// Implements the buttons that direct the next question at a frame, a region or a time range of the current file.

import { $, clock, pictureUrl } from "./dom.js";
import * as draft from "./draft.js";
import { markRegion } from "./marking.js";
import * as player from "./player.js";
import { showProblem } from "./problems.js";
import * as stage from "./stage.js";
import { cut } from "./uploads.js";

let rangeStart = null; // the video's id and the start time, while a range is being marked

/**
 * Return `before` plus the current video's name if the chat has several videos, because the question must then name
 * one.
 */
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

/** Mark a time range. The first click takes its start from the player, and the second click takes its end. */
export function markRange() {
  const [id, time] = [stage.current.id, player.currentTime()];
  const start = rangeStart?.id === id ? rangeStart.time : null;
  rangeStart = start === null ? { id, time } : null;
  if (start === null) return;
  const [first, last] = [start, time].sort((a, b) => a - b).map(clock);
  // A single time keeps its tenths, rounded up, because the whole second before it may show another shot.
  const tenths = Math.ceil(time * 10 - 0.05);
  const exact = clock(tenths / 10) + (tenths % 10 ? `.${tenths % 10}` : "");
  const words = first === last ? `At ${exact}` : `Between ${first} and ${last}`;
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
  // The region replaces a photo that has not been sent yet. That is faster, and less ambiguous for the model.
  const replaced = file.kind === "image" ? file.id : null;
  if (replaced) stage.keepAside({ ...file, status: "", seen: "" });
  draft.attachStored(file.name, cut(file.id, time, mask), replaced);
}
