import { showProblem } from "../dom.js";

/** Send a request and resolve to its JSON reply, or reject with the server's error message. */
export async function request(method, url, body) {
  const options = { method, body: body && JSON.stringify(body), keepalive: method === "PUT" };
  const response = await fetch(url, options).catch(() => {
    throw new Error("The server cannot be reached.");
  });
  const reply = await response.json().catch(() => null);
  if (!response.ok) throw new Error(reply?.error ?? `The server answered with status ${response.status}.`);
  return reply;
}

let previous = Promise.resolve();

/** Run `work` after all earlier work, so that fast key presses apply to the case that they were meant for. */
export function inTurn(work) {
  previous = previous.then(work).catch((error) => showProblem(error.message));
  return previous;
}

export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
