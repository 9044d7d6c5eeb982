// Runs the Judge page, which shows one case at a time and saves every change immediately.

import { $, confirmed, make } from "../dom.js";
import { showProblem } from "../problems.js";
import { memory } from "../memory.js";
import { inTurn, request } from "./requests.js";
import * as parts from "./sheet.js";

const keptName = memory("localStorage", "frametalk.reviewer");
const TAG_KEYS = ["123", "890"]; // the keys for the first three tags of the left side and of the right side
const NOTE_DELAY_MS = 400;
const WAITING_MS = 3000;

let reviewer = "";
// A vote does not refresh this list, so Previous can return to a case that has stopped matching the filter.
let listing;
let sheet;
let noteTimer;

const address = (path, more = {}) => `${path}?${new URLSearchParams({ reviewer, ...more })}`;
const place = () => listing.ids.indexOf(sheet?.id);

async function list(wanted) {
  const tag = $("#tag").value;
  listing = await request("GET", address("sheets", { which: $("#which").value, tag }));
  const tags = [...new Set([...listing.tags, ...listing.failure_tags])];
  $("#tag").replaceChildren(new Option("Any", ""), ...tags.map((name) => new Option(name, name, false, name === tag)));
  await open(listing.ids.includes(wanted) ? wanted : listing.ids[0]);
  if (!listing.total) setTimeout(() => inTurn(list), WAITING_MS);
}

async function open(id) {
  await saveNote();
  sheet = id && (await request("GET", address(`sheets/${id}`)));
  history.replaceState(null, "", id ? `#${id}` : location.pathname);
  $("#note").value = sheet?.note ?? "";
  parts.play(sheet?.files[0]);
  render();
}

async function step(by) {
  const id = listing.ids[place() + by];
  if (id) await open(id);
  else if (by > 0) await list(sheet?.id); // A run in progress may have more cases by now.
}

/** Save the verdict. The page's state changes only after the server has accepted it. */
async function save(changes) {
  const verdict = { vote: sheet.vote, tags: sheet.sides.map(({ tags }) => tags), note: $("#note").value, ...changes };
  await request("PUT", address(`sheets/${sheet.id}`), verdict);
  showProblem("");
  listing.judged += Boolean(verdict.vote) - Boolean(sheet.vote);
  Object.assign(sheet, { vote: verdict.vote, note: verdict.note });
  sheet.sides.forEach((side, index) => (side.tags = verdict.tags[index]));
}

async function saveNote() {
  clearTimeout(noteTimer);
  if (sheet && sheet.note !== $("#note").value) await save({});
}

async function vote(choice) {
  if (!sheet || (sheet.sides.length === 1 && !["left", "bad"].includes(choice))) return;
  await save({ vote: choice });
  render();
  await step(1);
}

async function toggleTag(index, tag) {
  if (!sheet?.sides[index] || !tag) return;
  const toggled = (tags) => (tags.includes(tag) ? tags.filter((other) => other !== tag) : [...tags, tag]);
  await save({ tags: sheet.sides.map(({ tags }, own) => (own === index ? toggled(tags) : tags)) });
  if (!listing.failure_tags.includes(tag)) {
    listing.failure_tags.push(tag);
    $("#tag").add(new Option(tag));
  }
  render();
}

function render() {
  $("#tally").textContent = `${listing.judged} of ${listing.total} judged`;
  $("#place").textContent = `${place() + 1} / ${listing.ids.length}`;
  $("#sheet").hidden = !sheet;
  $("#empty").hidden = Boolean(sheet);
  $("#empty").textContent = listing.total ? "No case matches this filter." : "No case has been fully answered yet.";
  if (!sheet) return;
  const facts = [sheet.expected && `Right answer: ${sheet.expected}`, ...sheet.tags].filter(Boolean);
  $("#question").replaceChildren(
    make("h2", { dir: "auto" }, sheet.question),
    make("ol", { type: "A" }, ...sheet.options.map((option) => make("li", { dir: "auto" }, option))),
    make("p", { className: "quiet" }, facts.join(" · ")),
  );
  const sides = sheet.sides.map((_, index) => parts.side(sheet, index, $("#raw").checked));
  sides.forEach((element, index) => element.append(tagsOf(index)));
  $("#sides").replaceChildren(...sides);
  $("#votes").replaceChildren(...parts.votes(sheet, (choice) => inTurn(() => vote(choice)), true));
}

function tagsOf(index) {
  const buttons = listing.failure_tags.map((tag, number) =>
    make(
      "button",
      { ariaPressed: String(sheet.sides[index].tags.includes(tag)), onclick: () => inTurn(() => toggleTag(index, tag)) },
      ...(TAG_KEYS[index][number] ? [`${tag} `, parts.key(TAG_KEYS[index][number])] : [tag]),
    ),
  );
  const own = make("input", { type: "text", placeholder: "Another tag", ariaLabel: "Another tag", maxLength: 60 });
  own.onchange = () => inTurn(() => toggleTag(index, own.value.trim().toLowerCase()));
  return make("div", { className: "tags" }, ...buttons, own);
}

const KEYS = {
  arrowleft: () => inTurn(() => vote("left")),
  arrowright: () => inTurn(() => vote("right")),
  t: () => inTurn(() => vote("tie")),
  b: () => inTurn(() => vote("bad")),
  j: () => inTurn(() => step(1)),
  k: () => inTurn(() => step(-1)),
  n: () => inTurn(() => $("#note").focus()),
  r: () => $("#raw").click(),
  p: () => ($("#player").paused ? $("#player").play().catch(() => {}) : $("#player").pause()),
};
TAG_KEYS.forEach((keys, index) =>
  [...keys].forEach((name, number) => (KEYS[name] = () => inTurn(() => toggleTag(index, listing.failure_tags[number])))),
);

function onKey(event) {
  if (event.key === "Escape") return event.target.blur();
  const action = KEYS[event.key.toLowerCase()];
  const isTaken = event.target.closest("textarea, select, video, dialog, input[type=text]");
  if (!action || isTaken || event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  action();
}

async function askName() {
  $("#naming input").value = reviewer;
  while (!(await confirmed($("#naming"))) && !reviewer);
  if ($("#naming").returnValue) keptName.write((reviewer = $("#naming input").value.trim()));
}

async function start() {
  if ($("#reviewer")) {
    if (!(reviewer = keptName.read() ?? "")) await askName();
    $("#reviewer").textContent = reviewer;
    $("#reviewer").onclick = () => inTurn(saveNote).then(askName).then(() => location.reload());
  }
  $("#summary").href = address("summary");
  for (const filter of [$("#which"), $("#tag")]) filter.onchange = () => inTurn(list);
  $("#raw").onchange = () => inTurn(render);
  $("#previous").onclick = KEYS.k;
  $("#next").onclick = KEYS.j;
  $("#note").onblur = () => inTurn(saveNote);
  $("#note").oninput = () => {
    clearTimeout(noteTimer);
    noteTimer = setTimeout(() => inTurn(saveNote), NOTE_DELAY_MS);
  };
  addEventListener("pagehide", saveNote);
  addEventListener("keydown", onKey);
  inTurn(async () => {
    const wanted = location.hash.slice(1) || (await request("GET", address("sheets", { which: "unjudged" }))).ids[0];
    await list(wanted);
  });
}

start();
