import * as network from "../network.js";
import { showProblem } from "../problems.js";
import * as roving from "../roving.js";

export const { sleep } = network;

export const request = (method, url, json) => network.request(method, url, { json });

roving.start();

let previous = Promise.resolve();

/** Run `work` after all earlier work, so that fast key presses apply to the case that they were meant for. */
export function inTurn(work) {
  previous = previous.then(work).catch((error) => showProblem(error.message));
  return previous;
}
