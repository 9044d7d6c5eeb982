// Sends every page's requests, and sends them again until the server answers.

import { setOffline } from "./problems.js";

const FIRST_PAUSE_MS = 300;
const LONGEST_PAUSE_MS = 3000;
const TIMEOUT_MS = 30_000; // a connection that is cut without a reset never fails by itself
const POLL_MS = 1000;

export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

export const randomKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

// An image that failed while the server was away does not try again by itself.
addEventListener("reconnected", () => {
  for (const image of document.images) if (image.src && !image.naturalWidth) image.src += "";
});

/**
 * Resolve to a request's JSON reply, or reject with the server's error message. `json` is a body to be encoded.
 * A POST carries a key, by which the server runs it only once; `isRepeatable` says that it needs none.
 */
export async function request(method, url, { json, body, headers, signal, isRepeatable, timeout = TIMEOUT_MS } = {}) {
  const options = {
    method,
    body: json === undefined ? body : JSON.stringify(json),
    keepalive: method === "PUT", // a verdict is also saved while the page closes
    headers: {
      ...(json !== undefined && { "Content-Type": "application/json" }),
      ...(method === "POST" && !isRepeatable && { "Idempotency-Key": randomKey() }),
      ...headers,
    },
  };
  for (let pause = FIRST_PAUSE_MS; ; pause = Math.min(2 * pause, LONGEST_PAUSE_MS)) {
    const limited = AbortSignal.any([AbortSignal.timeout(timeout), ...(signal ? [signal] : [])]);
    const outcome = await attempt(url, { ...options, signal: limited });
    signal?.throwIfAborted();
    setOffline(!outcome);
    if (outcome?.ok) return outcome.reply;
    if (outcome) throw new Error(outcome.reply?.error ?? `The server answered with status ${outcome.status}.`);
    await sleep(pause);
  }
}

/** Resolve to null if the reply did not arrive whole, or if a proxy answered because the server did not. */
async function attempt(url, options) {
  try {
    const response = await fetch(url, options);
    const text = await response.text();
    const isJson = response.headers.get("Content-Type")?.includes("json");
    if (!isJson && response.status >= 502) return null;
    return { ok: response.ok, status: response.status, reply: isJson ? JSON.parse(text) : null };
  } catch {
    return null;
  }
}

/** Poll a background task and yield each reply, until a reply is final or `signal` aborts. */
export async function* poll(url, signal) {
  for (let pending = true; pending; await sleep(POLL_MS)) {
    // The first search may wait for a model to download.
    const reply = await request("GET", url, { signal, timeout: 10 * TIMEOUT_MS }).catch((error) => ({
      failed: true,
      status: error.message,
    }));
    if (signal.aborted) return;
    pending = reply.pending;
    yield reply;
  }
}
