// Shows what has gone wrong, one line for each problem, until it is dismissed or has passed.

import { $, make } from "./dom.js";

const UNREACHABLE = "The server cannot be reached. Trying again; nothing that you typed is lost.";

let problems = [];
let isOffline = false;

/** Show this problem alone. An empty message clears them all. */
export function showProblem(message) {
  problems = message ? [message] : [];
  render();
}

export function addProblem(message) {
  if (!problems.includes(message)) problems.push(message);
  render();
}

export function clearProblem(message) {
  problems = problems.filter((problem) => problem !== message);
  render();
}

export function setOffline(value) {
  if (value === isOffline) return;
  isOffline = value;
  render();
  if (!isOffline) dispatchEvent(new Event("reconnected"));
}

function render() {
  const lines = isOffline ? [UNREACHABLE, ...problems] : problems;
  $("#problem div").replaceChildren(...lines.map((line) => make("p", {}, line)));
  $("#problem").hidden = !lines.length;
}
