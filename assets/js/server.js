// Talking to the server: actions, one at a time and in order, and uploads.

import { showProblem } from "./dom.js";
import { answerSettings } from "./settings.js";

const UNREACHABLE = "The server cannot be reached. Your message is still here.";
const tab = crypto.getRandomValues(new Uint32Array(4)).join("-");
let chat = "";
let gradio;
let previous = Promise.resolve();

export function connect(bridge) {
  gradio = bridge;
}

export const openChat = () => chat;

/** Resolves to the reply or, once the problem has been shown, to null. */
export function act(name, details = {}) {
  previous = previous.then(async () => {
    const action = { name, tab, chat, settings: answerSettings(), ...details };
    const reply = await gradio.act(action).catch(() => null);
    if (!reply?.chat) {
      showProblem(reply?.error ?? UNREACHABLE);
      return null;
    }
    chat = reply.chat;
    const url = new URL(location);
    url.searchParams.set("chat", chat); // so that a reload opens it again
    history.replaceState(null, "", url);
    gradio.follow(tab);
    return reply;
  });
  return previous;
}

/** Resolves to the stored file's description. XMLHttpRequest, because fetch reports no progress. */
export function upload(file, signal, onProgress) {
  return new Promise((resolve, reject) => {
    const request = new XMLHttpRequest();
    request.open("POST", `page/uploads?name=${encodeURIComponent(file.name)}`);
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

export const pictureUrl = (id, size, time = 0) => `page/uploads/${id}/${size}?time=${time}`;
