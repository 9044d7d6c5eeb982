// Fits the page to a phone: the player folds to a strip, and the page shrinks when the keyboard opens.

import { $ } from "./dom.js";

const KEYBOARD_SHARE = 0.8; // a height under this share of the full one means that the keyboard is open

// The style sheets use the same query.
const compact = matchMedia("(max-width: 900px), (max-height: 500px)");

export const isCompact = () => compact.matches;

export function unfold(isUnfolded) {
  $("#app").classList.toggle("is-unfolded", isUnfolded);
  $("#fold").ariaExpanded = String(isUnfolded);
  $("#player").controls = isUnfolded || !isCompact();
}

export const toggleFold = () => unfold($("#fold").ariaExpanded !== "true");

export function start() {
  let full = { width: 0, height: 0 };
  const fit = () => {
    // The keyboard covers the page without resizing it, and zooming must not count.
    const height = Math.round(visualViewport.height * visualViewport.scale);
    full = { width: innerWidth, height: Math.max(height, innerWidth === full.width ? full.height : 0) };
    const hasKeyboard = isCompact() && height < KEYBOARD_SHARE * full.height && document.activeElement === $("#question");
    $("#app").classList.toggle("has-keyboard", hasKeyboard);
    $("#app").style.setProperty("--visible-height", `${height}px`);
    if (hasKeyboard) scrollTo(0, 0);
  };
  visualViewport.addEventListener("resize", fit);
  compact.addEventListener("change", () => unfold(false));
  fit();
  unfold(false);
}
