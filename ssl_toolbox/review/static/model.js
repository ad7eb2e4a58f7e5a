// What the page knows. A page of the grid stays as it came until the person moves on, whatever the model learns.

import { el } from "./dom.js";

export const DROP = "drop";
const DIGITS = [..."1234567890"];

export const model = {
  state: null, // the server's summary
  view: null,
  page: { groups: [] },
  current: null, // the tile under the focus
  keyed: [], // the classes that have a number key
};

export const tilesOf = (page = model.page) => page.groups.flatMap((group) => group.tiles);
export const selected = () => tilesOf().filter((tile) => tile.selected);
export const classNames = () => model.state.classes.map((each) => each.name);
export const keyOf = (label) => DIGITS[model.keyed.indexOf(label)];
export const classOfKey = (digit) => model.keyed[DIGITS.indexOf(digit)];

/** Whether accepting the grid would answer for it. */
export const isOpen = (tile) => tile.proposal !== null && !tile.done;

/** Up to ten classes keep their keys. Of more, those on the page get them. A key never changes under a page. */
export function assignKeys(afresh) {
  const all = classNames();
  const shown = [...model.page.groups.map((group) => group.label), ...tilesOf().map((tile) => tile.alternative)];
  const wanted = all.length > DIGITS.length ? [...shown.filter((label) => all.includes(label)), ...all] : all;
  model.keyed = [...new Set([...(afresh ? [] : model.keyed), ...wanted])].slice(0, DIGITS.length);
}

/** Gives an element its class's colour. The golden angle keeps neighbours in the list apart. */
export function hued(element, label, position = model.state.classes.findIndex((each) => each.name === label)) {
  if (position >= 0) {
    element.classList.add("hued");
    element.style.setProperty("--hue", (255 + 137.5 * position) % 360);
  }
  return element;
}

export const dot = (label, position) => hued(el("span.dot"), label, position);

/** Modules ask for an action by name, so that a key, a button and a drop all take the same road. */
export const commands = {};
