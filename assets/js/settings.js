// Keeps the values of the answer settings in the browser's local storage.

import { memory } from "./memory.js";

const kept = memory("localStorage", "frametalk.settings");
let values = kept.read() ?? {};

export function remember(names, current) {
  values = Object.fromEntries(names.map((name, index) => [name, current[index]]));
  kept.write(values);
}

/** Return the stored values. A control without one is left alone, because the user may already be typing in it. */
export function recall(names) {
  return names.map((name) => values[name] ?? { __type__: "update" });
}

/** Return the settings in the form that the server takes. Empty fields are omitted, so that their defaults apply. */
export function answerSettings() {
  const given = { ...values, stop: (values.stop ?? "").split("\n").filter(Boolean) };
  return Object.fromEntries(Object.entries(given).filter(([, value]) => value !== "" && value !== null));
}
