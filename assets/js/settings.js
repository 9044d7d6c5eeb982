// Keeps the values of the answer settings in the browser's local storage.

import { memory } from "./memory.js";

const kept = memory("localStorage", "frametalk.settings");
let values = kept.read() ?? {};

export function remember(names, current) {
  values = Object.fromEntries(names.map((name, index) => [name, current[index]]));
  kept.write(values);
}

export function recall(names, defaults) {
  return names.map((name, index) => values[name] ?? defaults[index]);
}

/** Return the settings in the form that the server takes. Empty fields are omitted, so that their defaults apply. */
export function answerSettings() {
  const given = { ...values, stop: (values.stop ?? "").split("\n").filter(Boolean) };
  return Object.fromEntries(Object.entries(given).filter(([, value]) => value !== "" && value !== null));
}
