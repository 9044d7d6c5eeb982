// Makes a group of buttons, such as a filmstrip, one Tab stop. The arrow keys, Home and End move within it.

const GROUP = ".frames, #lines, #marks";
const STEPS = { ArrowLeft: -1, ArrowUp: -1, ArrowRight: 1, ArrowDown: 1, Home: -Infinity, End: Infinity };

/** Give each group one stop just before Tab moves the focus, since the groups are redrawn all the time. */
function markStops() {
  for (const group of document.querySelectorAll(GROUP)) {
    const stop = group.querySelector(":focus") ?? group.querySelector(".current") ?? group.firstElementChild;
    for (const button of group.children) button.tabIndex = button === stop ? 0 : -1;
  }
}

export function start() {
  document.addEventListener(
    "keydown",
    (event) => {
      if (event.key === "Tab") return markStops();
      const group = event.target.parentElement;
      if (!(event.key in STEPS && group?.matches(GROUP)) || event.altKey) return;
      const buttons = [...group.children];
      buttons[Math.min(Math.max(buttons.indexOf(event.target) + STEPS[event.key], 0), buttons.length - 1)].focus();
      event.preventDefault();
      event.stopPropagation(); // on the Judge page, the arrow keys would also vote
    },
    true,
  );
}
