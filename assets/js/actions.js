// Defines what each button does. A button names its handler in `data-action`, and the handler receives the button's
// data attributes.

import { openCamera } from "./camera.js";
import { $, confirmed, make, showProblem } from "./dom.js";
import * as draft from "./draft.js";
import * as finder from "./finder.js";
import * as player from "./player.js";
import * as pointing from "./pointing.js";
import { act, openChat } from "./server.js";
import * as stage from "./stage.js";

export const isNarrow = () => matchMedia("(max-width: 768px)").matches;

/** Close the sidebar, which covers the page on a phone. */
export function closeSidebar() {
  $("#sidebar.open .toggle-button")?.click();
}

export function scrollToEnd() {
  $("#transcript").scrollTop = $("#transcript").scrollHeight;
}

async function takeBack(reply) {
  const message = (await reply)?.draft;
  if (!message) return;
  draft.cancelEdit();
  draft.restore(message);
}

function send(suggestion) {
  scrollToEnd();
  return draft.send(suggestion);
}

/** Flash a button. This uses an animation, because a class would be lost when a streaming answer is redrawn. */
const flash = (button) => button.animate({ color: ["var(--ok)", "var(--ok)"], scale: [1.15, 1] }, 900);

export const actions = {
  browse: () => $("#picker").click(),
  camera: () => openCamera(draft.attach),
  remove: ({ target }) => draft.remove(Number(target)),
  send: () => send(),
  suggest: ({ text }) => send(text),
  stop: () => act("stop"),
  retry: ({ turn, target = "" }) => act("retry", { turn, target }),
  undo: ({ turn }) => takeBack(act("undo", { turn })),
  withdraw: ({ target }) => takeBack(act("withdraw", { target })),
  cancelEdit: () => draft.cancelEdit(),
  dismiss: () => showProblem(""),
  show: ({ target }) => stage.select(target),
  seek: ({ target }) => player.seek(Number(target)),
  frame: pointing.attachFrame,
  region: pointing.attachRegion,
  range: pointing.markRange,
  find: ({ text }) => send(`/find ${text}${pointing.namingVideo(" in ")}`),
  more: finder.showMore,
  timeline: () => send(`/timeline${pointing.namingVideo(" ")}`),

  async jump({ target, time }) {
    stage.select(target);
    await null; // Wait for this click's render, which loads the selected video.
    player.seek(Number(time));
  },

  async edit({ turn }) {
    const message = (await act("edit", { turn }))?.draft;
    if (message) draft.edit(turn, message);
  },

  async example({ target, text }, button) {
    button.disabled = true;
    try {
      const blob = await (await fetch(target)).blob();
      draft.attach([new File([blob], target.split("/").pop(), { type: blob.type })]);
      await send(text);
    } finally {
      button.disabled = false;
    }
  },

  async open({ target = "" }) {
    if (isNarrow()) closeSidebar();
    draft.cancelEdit();
    stage.keepAside(null);
    await act("open", { target });
    scrollToEnd();
    if (draft.files.length) draft.watchFiles();
    if (!isNarrow()) $("#question").focus();
  },

  async rename({ target, text }) {
    const input = $("#rename input");
    input.value = text;
    input.select();
    if (await confirmed($("#rename"))) act("rename", { target, text: input.value });
  },

  async delete({ target, text }) {
    $("#delete b").textContent = text;
    if (!(await confirmed($("#delete")))) return;
    if (target === openChat()) draft.cancelEdit();
    await act("delete", { target });
    if (draft.files.length) draft.watchFiles();
  },

  rate: ({ turn, target }) => act("rate", { turn, target }),

  async note({ turn, text }) {
    const input = $("#note input");
    input.value = text;
    if (await confirmed($("#note"))) act("note", { turn, note: input.value });
  },

  async collect({ turn, text }, button) {
    const { asked, expected, suite } = $("#collect form").elements;
    [asked.value, expected.value] = [text, ""];
    if (!(await confirmed($("#collect")))) return;
    if (await act("collect", { turn, text: asked.value, note: expected.value, target: suite.value })) flash(button);
  },

  async copy(_, button) {
    const { text } = (button.closest(".turn") ?? $(".turn.live")).querySelector(".answer").dataset;
    if (navigator.clipboard) {
      await navigator.clipboard.writeText(text);
    } else {
      // The clipboard API is unavailable over plain HTTP from another machine.
      const holder = document.body.appendChild(make("textarea", { value: text }));
      holder.select();
      document.execCommand("copy");
      holder.remove();
    }
    flash(button);
  },
};
