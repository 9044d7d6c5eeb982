// Keeps the conversation scrolled to its end while an answer grows, unless the user has scrolled up.

import { $ } from "./dom.js";

const VISIBLE_ANSWER_PX = 56;
const SLACK_PX = 24;
const GESTURE_MS = 500;

/** On a short screen, the frames and buttons under an answer give way to its last lines. */
function endPosition() {
  const transcript = $("#transcript");
  const bottom = transcript.scrollHeight - transcript.clientHeight;
  const answer = $("#outbox .turn") ? null : $("#turns .turn:last-of-type .answer");
  if (!answer) return bottom;
  const answerEnd = answer.getBoundingClientRect().bottom - transcript.getBoundingClientRect().top + transcript.scrollTop;
  return Math.min(bottom, answerEnd - VISIBLE_ANSWER_PX);
}

let isPinned = true;

export function scrollToEnd() {
  isPinned = true;
  $("#transcript").scrollTop = endPosition();
}

export function start() {
  const transcript = $("#transcript");
  let lastTop = 0;
  // A redraw can also move the scroll position up, so only a movement during a gesture counts as the user's.
  let gestureEndsAt = 0;
  const endGestureSoon = () => (gestureEndsAt = performance.now() + GESTURE_MS);
  for (const name of ["wheel", "touchmove", "keydown"]) transcript.addEventListener(name, endGestureSoon, { passive: true });
  transcript.addEventListener("pointerdown", () => (gestureEndsAt = Infinity));
  for (const name of ["pointerup", "pointercancel"]) addEventListener(name, () => gestureEndsAt === Infinity && endGestureSoon());
  transcript.addEventListener("scroll", () => {
    const isAtEnd = endPosition() - transcript.scrollTop < SLACK_PX;
    if (isAtEnd) isPinned = true;
    else if (transcript.scrollTop < lastTop && performance.now() < gestureEndsAt) isPinned = false;
    lastTop = transcript.scrollTop;
  });
  const observer = new ResizeObserver(() => isPinned && scrollToEnd());
  for (const element of [transcript, $("#turns"), $("#outbox")]) observer.observe(element);
}
