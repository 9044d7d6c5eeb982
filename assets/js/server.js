// Sends actions to the server, one at a time and in order. It also uploads files and polls background tasks.

import { showProblem } from "./dom.js";
import { quotaHeaders } from "./hub.js";
import { answerSettings } from "./settings.js";

const UNREACHABLE = "The server cannot be reached. Your message is still here.";
const POLL_MS = 1000;
const tab = crypto.getRandomValues(new Uint32Array(4)).join("-");
let chat = "";
let gradio;
let previous = Promise.resolve();

export function connect(bridge) {
  gradio = bridge;
}

export const openChat = () => chat;

/** Send an action and resolve to its reply. On an error, show the error and resolve to null. */
export function act(name, details = {}) {
  previous = previous.then(async () => {
    const action = { name, tab, chat, settings: answerSettings(), ...details };
    const reply = await post(action).catch(() => null);
    if (!reply?.chat) {
      showProblem(reply?.error ?? UNREACHABLE);
      return null;
    }
    chat = reply.chat;
    const url = new URL(location);
    url.searchParams.set("chat", chat); // A reload then reopens this chat.
    url.searchParams.delete("file");
    history.replaceState(null, "", url);
    gradio.follow(tab);
    return reply;
  });
  return previous;
}

async function post(action) {
  const asks = action.name === "send" || action.name === "retry";
  const headers = { "Content-Type": "application/json", ...(asks && (await quotaHeaders())) };
  return (await fetch("page/actions", { method: "POST", headers, body: JSON.stringify(action) })).json();
}

/** Upload a file and resolve to its description. This uses XMLHttpRequest, because fetch reports no upload progress. */
export function upload(file, signal, onProgress, root = "") {
  return new Promise((resolve, reject) => {
    const request = new XMLHttpRequest();
    request.open("POST", `${root}page/uploads?name=${encodeURIComponent(file.name)}`);
    request.responseType = "json";
    request.upload.onprogress = (event) => onProgress(event.loaded / event.total);
    request.onload = () =>
      request.status === 200
        ? resolve(request.response)
        : reject(new Error(request.response?.error ?? `${file.name} could not be uploaded.`));
    request.onerror = () => reject(new Error(`${file.name} could not be uploaded.`));
    request.onabort = () => reject(new Error(""));
    signal.onabort = () => request.abort();
    request.send(file);
  });
}

/** Cut out a frame, or the part of it under the mask, as a new upload. Resolve to that upload's description. */
export async function cut(id, time, mask) {
  const response = await fetch(`page/uploads/${id}/cut?time=${time}`, { method: "POST", body: mask });
  const reply = await response.json();
  if (!response.ok) throw new Error(reply.error);
  return reply;
}

/** Poll a background task and yield each reply, until a reply is final or `signal` aborts. */
export async function* poll(url, signal) {
  for (let pending = true; pending; await new Promise((resolve) => setTimeout(resolve, POLL_MS))) {
    const reply = await fetch(url, { signal })
      .then((response) => response.json())
      .catch(() => ({ error: "The server cannot be reached." }));
    if (signal.aborted) return;
    pending = reply.pending;
    yield reply.error ? { failed: true, status: reply.error } : reply;
  }
}
