// Uploads files, and has the server cut regions out of them.

import { request } from "./network.js";

const ATTEMPTS = 4;
const PARALLEL = 2; // a browser has six connections, and the page's other requests need some
const CHECKED_BYTES = 1e6; // a smaller file is refused as quickly as it could be checked

const lanes = Array.from({ length: PARALLEL }, () => Promise.resolve());

/** Upload a file and resolve to its description. An error's message names the file, and is empty after an abort. */
export async function upload(file, signal, onProgress, root = "") {
  const check = () =>
    request("POST", `${root}page/uploads/check`, { headers: { "X-Upload-Size": file.size }, signal, isRepeatable: true });
  try {
    await file.slice(0, 1).arrayBuffer().catch(() => {
      throw new Error(`Cannot read ${file.name}: it is a folder, or it has been moved or changed.`);
    });
    for (let attempt = 1; attempt <= ATTEMPTS; attempt++) {
      // After a failure, this also waits until the server can be reached.
      if (attempt > 1 || file.size > CHECKED_BYTES) await check();
      const sent = lanes.shift().then(() => send(file, signal, onProgress, root));
      lanes.push(sent.catch(() => {}));
      const description = await sent;
      if (description) return description;
    }
    throw new Error("The connection kept breaking.");
  } catch ({ message }) {
    const named = message.startsWith("Cannot read") ? message : `${file.name} was not attached. ${message}`;
    throw new Error(signal.aborted ? "" : named);
  }
}

/** Resolve to null if the connection breaks. This uses XMLHttpRequest, because fetch reports no upload progress. */
function send(file, signal, onProgress, root) {
  return new Promise((resolve, reject) => {
    signal.throwIfAborted();
    const transfer = new XMLHttpRequest();
    transfer.open("POST", `${root}page/uploads?name=${encodeURIComponent(file.name)}`);
    transfer.responseType = "json";
    transfer.upload.onprogress = (event) => onProgress(event.loaded / event.total);
    transfer.onload = () => (transfer.response?.error ? reject(new Error(transfer.response.error)) : resolve(transfer.response));
    transfer.onerror = () => resolve(null);
    transfer.onabort = () => reject(new Error());
    signal.onabort = () => transfer.abort();
    transfer.send(file);
  });
}

/** Cut out a frame, or the part of it under the mask, as a new upload. Resolve to that upload's description. */
export const cut = (id, time, mask) => request("POST", `page/uploads/${id}/cut?time=${time}`, { body: mask });
