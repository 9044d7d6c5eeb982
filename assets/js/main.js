// Connects the page's elements to their modules. Gradio calls `start` once the composer exists.

import * as pointing from "./pointing.js";
import { actions, closeSidebar, isNarrow, scrollToEnd } from "./actions.js";
import { $ } from "./dom.js";
import * as draft from "./draft.js";
import { fillFrame } from "./hub.js";
import { act, connect } from "./server.js";
import * as stage from "./stage.js";

export async function start(gradio) {
  let state = { answering: false, files: {}, notices: [] };
  const render = () => {
    draft.render(state);
    stage.render(state, draft.files);
    pointing.render();
  };

  connect(gradio);
  fillFrame();
  stage.start();
  gradio.watch("value", () => {
    state = JSON.parse(gradio.props.value);
    render();
  });
  draft.onChange((added) => {
    if (added) stage.select(added);
    render();
  });
  listenForClicks(render);
  listenForFiles();
  $("#search").addEventListener("keydown", ({ key, isComposing, target }) => {
    if (key === "Enter" && !isComposing && target.value.trim()) actions.find({ text: target.value.trim() });
  });
  listenForTyping(render);
  followTranscript();

  if (isNarrow()) closeSidebar();
  else $("#question").focus();
  const query = new URL(location).searchParams;
  const opened = await act("open", { target: query.get("chat") ?? "", files: query.getAll("file") });
  if (opened?.draft) draft.restore(opened.draft);
  draft.keepAcrossReloads();
  $("#app").classList.add("started");
}

function listenForClicks(render) {
  document.addEventListener("click", (event) => {
    event.target.closest("[popover]")?.hidePopover();
    const opener = event.target.closest("[popovertarget]");
    if (opener) {
      const { bottom, right } = opener.getBoundingClientRect();
      opener.popoverTargetElement.style.cssText = `--top: ${bottom}px; --right: ${right}px`;
    }
    const button = event.target.closest("[data-action]");
    if (!button) return;
    if (button.href) event.preventDefault();
    actions[button.dataset.action]({ ...button.dataset }, button);
    render();
  });
}

function listenForFiles() {
  $("#picker").addEventListener("change", ({ target }) => {
    draft.attach([...target.files]);
    target.value = ""; // Otherwise choosing the same file again would fire no event.
  });
  document.addEventListener("paste", (event) => {
    const { files, types } = event.clipboardData;
    // Office programs copy text together with an image of that text. Paste only the text.
    if (!files.length || (types.includes("text/plain") && types.includes("text/html"))) return;
    event.preventDefault();
    draft.attach([...files]);
  });
  for (const name of ["dragover", "dragleave", "drop"]) {
    document.addEventListener(name, (event) => {
      if (!event.dataTransfer.types.includes("Files")) return;
      event.preventDefault();
      $("#app").classList.toggle("dragging", name === "dragover");
      if (name === "drop") draft.attach([...event.dataTransfer.files]);
    });
  }
}

function listenForTyping(render) {
  $("#question").addEventListener("input", render);
  $("#question").addEventListener("keydown", (event) => {
    if (event.key === "Escape") actions.cancelEdit();
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    actions.send();
  });
}

/** Keep the transcript scrolled to the end while an answer grows, unless the user has scrolled up. */
function followTranscript() {
  const transcript = $("#transcript");
  let pinned = true;
  let lastTop = 0;
  transcript.addEventListener("scroll", () => {
    const atEnd = transcript.scrollHeight - transcript.scrollTop - transcript.clientHeight < 24;
    if (atEnd || transcript.scrollTop < lastTop) pinned = atEnd;
    lastTop = transcript.scrollTop;
  });
  const observer = new ResizeObserver(() => pinned && scrollToEnd());
  for (const element of [transcript, $("#turns"), $("#outbox")]) observer.observe(element);
}
