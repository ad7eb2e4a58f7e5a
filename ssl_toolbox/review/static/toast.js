// Messages. They lie over the page, so that none moves the grid.

import { $, el, fill, key } from "./dom.js";

let timer;

export const sentence = (text) => text[0].toUpperCase() + text.slice(1);

export function tell(...parts) {
  show("", parts);
  timer = setTimeout(dismiss, 3500);
}

/** Stays until it is dismissed, or another message replaces it. */
export function warn(...parts) {
  show("problem", parts, el("button.small", { onclick: dismiss }, "Dismiss", key("Esc")));
}

/** For screen readers alone, where the eye sees it anyway. */
export function announce(text) {
  $("spoken").textContent = text;
}

export function dismiss() {
  clearTimeout(timer);
  $("toast").hidePopover();
}

function show(kind, parts, button) {
  dismiss();
  const text = el("span", {}, parts);
  fill($("toast"), text, button).className = kind;
  $("toast").showPopover();
  announce(text.textContent);
}
