// Runs the Reviews page, which starts runs and lists the visitor's reviews.

import { $, fill, make } from "../dom.js";
import { showProblem } from "../problems.js";
import { upload } from "../uploads.js";
import { inTurn, request, sleep } from "./requests.js";

const UPDATE_MS = 1000;
const TABLE = /^[^/]+\.(csv|tsv|jsonl|xlsx)$|^questions\.txt$/i;
const MAX_TABLE_BYTES = 20e6;

let isRunning = false;

async function refresh() {
  const reviews = await request("GET", "list");
  isRunning = reviews.some(({ running }) => running);
  const ids = reviews.map(({ id }) => id);
  const none = make("p", { className: "quiet" }, "Your runs, votes and suites are listed here.");
  fill($("#reviews"), ids, () => (ids.length ? ids.map(() => make("article", { className: "review" })) : [none]));
  reviews.forEach((review, index) => show($("#reviews").children[index], review));

  const suites = reviews.filter(({ kind }) => kind === "suite");
  fill($("#collected"), suites, () => [new Option("", ""), ...suites.map(({ title, id }) => new Option(title, id))]);
  $("#collected").parentElement.hidden = !suites.length;
}

/** Render a review's card. Its buttons are rebuilt only when they change, so that an update cannot swallow a click. */
function show(card, { id, kind, title, status, candidates = [], done, total, running, shared, errors = [] }) {
  const link = (label, path) => make("a", { className: "button", href: `${id}/${path}` }, label);
  const button = (label, method, path, isSure = () => true) =>
    make("button", { onclick: () => isSure() && inTurn(() => request(method, id + path).then(refresh)) }, label);
  const isOpen = !running && done < total;
  fill(card, [running, isOpen, shared, errors], () => [
    make("h3", { dir: "auto" }, title),
    make("p", {}, candidates.join(" · ")),
    make("progress", { hidden: kind !== "run" }),
    make("p", { className: "quiet status" }),
    shared ? make("p", { className: "quiet" }, `Others can judge it at ${new URL(`${id}/`, location)}`) : "",
    ...errors.map((error) => make("p", { className: "error" }, error)),
    make(
      "div",
      { className: "buttons" },
      ...(kind === "suite" ? [link("Download", "suite.zip")] : [link("Judge", "")]),
      ...(["live", "chat"].includes(kind) ? [link("Summary", "summary")] : []),
      ...(running ? [button("Stop", "POST", "/stop")] : isOpen ? [button("Resume", "POST", "/resume")] : []),
      ...(kind === "run" ? [button(shared ? "Stop sharing" : "Share", "POST", `/share?on=${!shared}`)] : []),
      button("Delete", "DELETE", "", () => confirm(`Delete ${title}, with its files, answers and verdicts?`)),
    ),
  ]);
  Object.assign(card.querySelector("progress"), { max: total || 1, value: done ?? 0 });
  card.querySelector(".status").textContent = status;
}

function base64(file) {
  if (file.size > MAX_TABLE_BYTES) throw new Error(`${file.name} is over the limit of ${MAX_TABLE_BYTES / 1e6} MB.`);
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result.split(",").pop());
    reader.onerror = () => reject(new Error(`${file.name} has changed or cannot be read; choose it again.`));
    reader.readAsDataURL(file);
  });
}

async function run() {
  const chosen = [...$("#folder").files, ...$("#files").files];
  const files = new Map(chosen.map((file) => [file.webkitRelativePath.replace(/^[^/]*\//, "") || file.name, file]));
  const [suite] = $("#collected").selectedOptions;
  if (!files.size && !suite?.value) throw new Error("Choose a suite first.");
  const order = {
    candidates: [...document.querySelectorAll("[name=candidate]:checked")].map(({ value }) => value),
    check_looking: $("#looking").checked,
    collected: files.size ? "" : suite.value,
    paths: [...files.keys()],
    questions: $("#questions").value,
    tables: {},
    uploads: {},
    errors: {},
  };
  const tables = order.questions.trim() ? [] : order.paths.filter((path) => TABLE.test(path));
  for (const path of tables) order.tables[path] = await base64(files.get(path));
  order.title = files.size ? chosen[0].webkitRelativePath.split("/")[0] || tables[0] || "Clips" : suite.text;

  const needed = await request("POST", "check", order);
  for (const [index, path] of needed.entries()) {
    $("#sending").textContent = `Uploading ${index + 1} of ${needed.length}; keep this page open`;
    await upload(files.get(path), new AbortController().signal, () => {}, "../").then(
      ({ id }) => (order.uploads[path] = id),
      (error) => {
        // An unreadable clip fails only its own cases. Any other error cancels the run.
        if (!error.message.startsWith("Cannot read")) throw error;
        order.errors[path] = error.message;
      },
    );
  }
  await request("POST", "runs", order);
  showProblem("");
  $("#order").reset();
  await refresh();
}

$("#order").onsubmit = async (event) => {
  event.preventDefault();
  $("#order fieldset").disabled = true;
  await inTurn(run);
  $("#order fieldset").disabled = false;
  $("#sending").textContent = "";
};

for (await inTurn(refresh); ; await sleep(UPDATE_MS)) if (isRunning) await inTurn(refresh);
