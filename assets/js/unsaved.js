// Keeps a copy of each sent message until the server has saved it. A message that is waiting, or that failed, is only
// in the server's memory, so after a restart it goes back into the draft.

import { memory } from "./memory.js";

const kept = memory("sessionStorage", "frametalk.unsaved");
const messages = kept.read() ?? {};
let onLost = () => {};

export function whenLost(callback) {
  onLost = callback;
}

export const keys = () => Object.keys(messages);

export function keep(key, message) {
  messages[key] = message;
  kept.write(messages);
}

/** Apply what the server says of each message: "unsaved", "done" or "lost". */
export function settle(fates) {
  const settled = Object.entries(fates).filter(([, fate]) => fate !== "unsaved");
  for (const [key, fate] of settled.reverse()) {
    if (fate === "lost") onLost(messages[key]);
    delete messages[key];
  }
  if (settled.length) kept.write(messages);
}
