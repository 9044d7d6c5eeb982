// Sends actions to the server, one at a time and in order, and keeps the page up to date with the open chat.

import { quotaHeaders } from "./hub.js";
import { randomKey, request } from "./network.js";
import { setPart } from "./parts.js";
import { addProblem, clearProblem } from "./problems.js";
import { answerSettings } from "./settings.js";
import * as unsaved from "./unsaved.js";

// Each update costs the server and the browser milliseconds that the model could use.
const BUSY_MS = 250;
const IDLE_MS = 2000;
const HIDDEN_MS = 10_000;

const otherTabs = new BroadcastChannel("frametalk");
let tab = randomKey();
let place = { chat: "", last: 0 }; // the open chat, and the id of its last turn on the page
let listing = { search: "", pages: 1 };
let previous = Promise.resolve();
let isStale = false;
let wake = () => {};

export const currentPlace = () => place;

/**
 * Send an action and resolve to its reply. On an error, show the error and resolve to null.
 * It is for the chat as the page showed it at the click, unless `details` names another place.
 */
export function act(name, details = {}) {
  const meant = place;
  previous = previous.then(async () => {
    // If an earlier click opened another chat, this one is for that chat.
    const json = { name, tab, ...(meant.chat === place.chat ? meant : place), settings: answerSettings(), ...details };
    const headers = name === "send" || name === "retry" ? await quotaHeaders() : {};
    const reply = await request("POST", "page/actions", { json, headers }).catch(({ message }) => ({ error: message }));
    if (reply.error) addProblem(reply.error);
    if (reply.chat && (name === "open" || reply.chat !== json.chat)) moveTo(reply.chat, reply.chat === details.target ? details.last : 0, details.isNewEntry);
    refresh();
    otherTabs.postMessage(name);
    return reply.error ? null : reply;
  });
  return previous;
}

/** Open the chat that the address names. The history remembers its last turn, which tells a deleted chat from a new one. */
export function openFromAddress() {
  const query = new URL(location).searchParams;
  return act("open", { target: query.get("chat") ?? "", files: query.getAll("file"), last: history.state?.last ?? 0 });
}

function moveTo(chat, last, isNewEntry) {
  const url = new URL(location);
  const isSame = url.searchParams.get("chat") === chat;
  url.searchParams.set("chat", chat);
  for (const name of ["file", "recover"]) url.searchParams.delete(name);
  if (chat !== place.chat) place = { chat, last: last ?? 0 };
  history[isNewEntry && !isSame ? "pushState" : "replaceState"]({ last: place.last }, "", url);
}

export function list(changes) {
  listing = { ...listing, ...changes(listing) };
  refresh();
}

function refresh() {
  isStale = true;
  wake();
}

/** Ask for the page's changed parts, for ever. `onState` gets the state that the scripts render. */
export async function follow(onState) {
  otherTabs.onmessage = refresh;
  document.addEventListener("visibilitychange", refresh);
  addEventListener("pagehide", () => navigator.sendBeacon(`page/leave?tab=${tab}`));
  // Back can restore a page that has left, and the server never reopens a tab.
  addEventListener("pageshow", ({ persisted }) => persisted && (tab = randomKey()));
  let hashes = {};
  let problem = "";
  for (;;) {
    isStale = false;
    const json = { tab, ...place, ...listing, hashes, sent: unsaved.keys() };
    const reply = await request("POST", "page/state", { json, isRepeatable: true }).catch(({ message }) => ({ error: message }));
    if (problem) clearProblem(problem);
    problem = reply.error;
    if (problem) {
      addProblem(problem);
    } else if (json.chat === place.chat) {
      const { state, ...parts } = reply.parts;
      hashes = reply.hashes;
      for (const [name, html] of Object.entries(parts)) setPart(name, html);
      if (state) showState(JSON.parse(state), onState);
      unsaved.settle(reply.sent);
    }
    if (isStale) continue;
    await new Promise((resolve) => {
      wake = resolve;
      setTimeout(resolve, document.hidden ? HIDDEN_MS : reply.busy ? BUSY_MS : IDLE_MS);
    });
  }
}

function showState(state, onState) {
  place = { ...place, last: state.last };
  // After Back, the address names another chat before that chat is open.
  const isAddressed = new URL(location).searchParams.get("chat") === place.chat;
  if (isAddressed && history.state?.last !== state.last) history.replaceState({ last: state.last }, "");
  onState(state);
}
