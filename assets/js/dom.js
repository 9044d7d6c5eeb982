export const $ = (selector) => document.querySelector(selector);

/** Create an element. String children become text, never markup. */
export function make(tag, properties = {}, ...children) {
  const { data = {}, ...rest } = properties;
  const element = Object.assign(document.createElement(tag), rest);
  Object.assign(element.dataset, data);
  element.append(...children);
  return element;
}

/** Rebuild an element's children only when `key` changes, so that a click or the focus is not lost. */
export function fill(element, key, build) {
  const text = JSON.stringify(key);
  if (element.dataset.key === text) return;
  element.dataset.key = text;
  element.replaceChildren(...build());
}

export function confirmed(dialog) {
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue === "yes")));
}

export function thumbnail(id, { time, label }) {
  return make(
    "button",
    { ariaLabel: `Go to ${label}`, data: { action: "seek", target: time } },
    make("img", { src: pictureUrl(id, "thumbnail", time), alt: "" }),
    make("span", {}, label),
  );
}

export const pictureUrl = (id, size, time = 0) => `page/uploads/${id}/${size}?time=${time}`;

export const clock = (seconds) => new Date(seconds * 1000).toISOString().slice(11, 19).replace(/^(00:0?|0)/, "");
