// A label is a list of class numbers, "drop", or null. Names are looked up only to be drawn, so a tab that is behind
// on a rename still means the right class.

import { clipped, el, key, name } from "./dom.js";
import { model } from "./model.js";

export const DROP = "drop";
const KEYS = [..."1234567890qwertyiopfjklzb"]; // a class's number decides, so its key never changes

export const isClasses = Array.isArray;
export const today = (label) =>
  isClasses(label) ? [...new Set(label.map((number) => model.state.merged[number] ?? number))].sort((one, other) => one - other) : label;
export const same = (one, other) => String(today(one)) === String(today(other));
export const textOf = (label) => today(label).map((number) => model.state.names[number]).join("; ") || "none";
export const nameOf = (label) => name(textOf(label));
export const classNumbers = () => model.state.classes.map((each) => each.number);
export const keyOf = (number) => KEYS[number]?.toUpperCase();
export const classOfKey = (pressed) => classNumbers().find((number) => KEYS[number] === pressed);

/** The golden angle keeps neighbours in the list apart. */
export const hueOf = (number) => (255 + 137.5 * number) % 360;

/** Gives an element the colour of a label that has one class. */
export function hued(element, label) {
  const [number, more] = today(label);
  if (number !== undefined && more === undefined) {
    element.classList.add("hued");
    element.style.setProperty("--hue", hueOf(number));
  }
  return element;
}

export const dot = (label) => hued(el("span.dot"), label);
export const chip = (label) => [today(label).map((number) => dot([number])), clipped(textOf(label))];
export const keyed = (number) => [chip([number]), key(keyOf(number))];

/** Without case, accents, or the kind of apostrophe or space. */
export const folded = (text) =>
  text.toUpperCase().toLowerCase().normalize("NFKD").replace(/[\u0300-\u036f]/g, "").replaceAll("\u2019", "'").replace(/[\s_-]+/g, " ").trim();
