// The large view of the current image: zoom, the reason that it is here, its votes, its heat map and its neighbours.

import { $, clipped, el, fill, key, name, patch, percent, plain } from "./dom.js";
import { inReadingOrder, setCurrent } from "./grid.js";
import { chip, classNumbers, DROP, isClasses, keyed, nameOf, same } from "./labels.js";
import { isCopy, isWork, model, outcomeOf, proposalOf, statusOf } from "./model.js";
import { get } from "./server.js";
import { addressOf } from "./views.js";
import { FLAWS, SPLITS } from "./words.js";

const LINGERING = 400; // milliseconds on an image before its heat map is worth computing
const TOGGLES = 24;
const LARGEST_ZOOM = 16;
const LARGEST_FIT = 8; // screen pixels to one of the image, before any zoom
const stage = $("stage");
let zoom, shown, heatTimer;

export const isViewing = () => $("viewer").open;

export function openViewer() {
  if (!model.current) return;
  $("viewer").showModal();
  drawViewer();
}

export function step(by) {
  const order = inReadingOrder();
  setCurrent(order[order.indexOf(model.current) + by] ?? model.current, false);
  drawViewer();
}

export async function drawViewer() {
  const tile = model.current;
  if (!isViewing()) return;
  if (!tile) return $("viewer").close();
  if (tile !== shown) showImage((shown = tile));
  const order = inReadingOrder();
  $("position").textContent = `${order.indexOf(tile) + 1} / ${order.length}`;
  const [folder, file] = tile.name.split("/");
  patch($("viewer-name"), name(file ?? folder), el("span.count", {}, clipped(`${folder}/`)));
  patch($("viewer-actions"), actionsFor(tile));
  patch($("toggles"), model.state.multiLabel && togglesFor(tile));
  patch($("votes"), votesOn(tile));
  const moment = [model.state.version, model.state.refits].join();
  if (tile.askedAt !== moment) {
    tile.askedAt = moment;
    tile.details = await get(`details/${tile.id}`);
  }
  if (tile !== model.current || !tile.details) return;
  const { path, duplicates, nearest } = tile.details;
  $("viewer-name").title = plain(path);
  patch($("reason"), reasons(tile).map((line) => el("p", {}, line)));
  patch($("related"), strip("Near-duplicates", duplicates), strip("Nearest labelled images", nearest));
}

function showImage(tile) {
  // The thumbnail is at hand, so the last image never stands under this one's name.
  Object.assign($("large"), { src: `image/${tile.id}/small`, alt: plain(tile.name), hidden: false });
  $("unreadable").hidden = true;
  for (const part of ["reason", "related", "heat"]) fill($(part));
  const full = Object.assign(new Image(), { src: `image/${tile.id}/large` });
  full.onload = () => tile === shown && ((tile.seen = true), ($("large").src = tile.large = full.src));
  full.onerror = () => tile === shown && (($("large").hidden = true), ($("unreadable").hidden = false));
  clearTimeout(heatTimer);
  $("heat").hidden = !model.state.hasModel || model.state.saving;
  if (!$("heat").hidden) heatTimer = setTimeout(() => showHeat(tile), LINGERING);
  zoom = { scale: 1, x: 0, y: 0 };
  pan(0, 0);
}

function showHeat(tile) {
  const image = el("img", { src: `image/${tile.id}/heat?refit=${model.state.refits}`, alt: "Heat map" });
  const caption = el("span", {}, el("b", {}, "Heat map"), "Bright parts speak for the class that the model would give.", key("H"));
  image.onload = () => tile === shown && fill($("heat"), image, caption);
  image.onerror = () => tile === shown && ($("heat").hidden = true);
}

/** Swaps the heat map and the image on the stage. */
export function swapHeat() {
  const heat = $("heat").querySelector("img")?.src;
  if (heat && shown.large) $("large").src = $("large").src === heat ? shown.large : heat;
}

function actionsFor(tile) {
  const button = (spec, command, letter, ...content) => el(spec, { "data-do": command }, content, key(letter));
  const [proposal, { label }] = [proposalOf(tile), statusOf(tile)];
  const about = (given) => el("span.clip", {}, given === DROP ? "Drop this image" : [same(given, label) ? "Keep as " : "Label as ", nameOf(given)]);
  const other = isCopy(tile) ? proposal && label : !outcomeOf(tile) && tile.alternative;
  return [
    proposal && button("button.primary.wide", "accept", "Enter", about(proposal)),
    isClasses(other) && button("button.wide", "alternative", "A", about(other)),
    button("button.half", "choose", "C", "Choose class"),
    button("button.half", "similar", "M", "More like this"),
    button("button", "drop", "D", "Drop"),
    isWork() && button("button", "skip", "S", "Skip"),
    button("button", "undo", "U", "Undo"),
  ];
}

function togglesFor(tile) {
  const own = isClasses(statusOf(tile).label) ? statusOf(tile).label : [];
  return classNumbers().filter((number, position) => position < TOGGLES || own.includes(number)).map((number) =>
    el("button.small", { "data-do": "giveClass", "data-number": number, "aria-pressed": String(own.includes(number)) }, keyed(number)));
}

function votesOn({ votes }) {
  const voter = (who) => (who === null ? "Anonymous" : el("a", { href: addressOf({ queue: "annotator", text: who, part: "differing" }) }, name(who)));
  return votes.length > 0 && [el("h3", {}, "Votes"), el("dl", {}, votes.map(([who, label]) => [el("dt.clip", {}, voter(who)), el("dd", {}, chip(label))]))];
}

function reasons(tile) {
  const { prediction, confidence, wrong, suggested, nearest, duplicates } = tile.details;
  const { label, answered, skipped } = statusOf(tile);
  if (label === DROP) return ["You dropped this image. Its file is untouched."];
  const tally = (wanted) => {
    const count = nearest.filter((each) => same(each.label, wanted)).length;
    return nearest.length > 1 && [`Of the ${nearest.length} nearest labelled images, ${count || "none"} ${count > 1 ? "are" : "is"} `, nameOf(wanted), "."];
  };
  const conflict = duplicates.find((each) => label && isClasses(each.label) && !same(each.label, label));
  const lines = [];
  if (answered) lines.push(["You labelled this ", nameOf(label), "."]);
  else if (label && tile.votes.length) lines.push(["The consensus of the votes is ", nameOf(label), `, and ${percent(1 - wrong)} sure.`], tally(label));
  else if (label && tile.suspect && suggested) {
    lines.push(["Labelled ", nameOf(label), ", but it looks like ", nameOf(suggested), `. The chance that the label is wrong is ${percent(wrong)}.`], tally(suggested));
  } else if (label) lines.push(["Labelled ", nameOf(label), " in your files."], tally(label));
  else if (!prediction) lines.push("No label yet, and no model to predict one.");
  else if (tile.unknown) lines.push(["It is unlike every class. The closest is ", nameOf(prediction), "."]);
  else if (tile.byNames) lines.push(["Model-labelled as ", nameOf(prediction), " from the class names. That is not an answer until you accept it."]);
  else lines.push(["No label yet. The model predicts ", nameOf(prediction), `, and is ${percent(confidence)} sure.`], tally(prediction));
  if (conflict) lines.push(["A near-identical image is labelled ", nameOf(conflict.label), "."]);
  return [...lines, tile.split && `It is in the ${SPLITS[tile.split].toLowerCase()} set.`, FLAWS[tile.flaw], skipped.length > 0 && "You skipped it."].filter(Boolean);
}

function strip(title, images) {
  const caption = (label) => (isClasses(label) ? chip(label) : label ? "Dropped" : "No label");
  const figure = ({ id, label }) => el("figure", {}, el("img", { src: `image/${id}/small`, alt: "" }), el("figcaption", {}, caption(label)));
  return images.length > 0 && [el("h3", {}, title), el("div.strip", {}, images.map(figure))];
}

/** Keeps the point under the pointer still, or else the centre. */
export function zoomBy(factor, pointer) {
  const box = stage.getBoundingClientRect();
  const [x, y] = pointer ? [pointer.clientX - box.x - box.width / 2, pointer.clientY - box.y - box.height / 2] : [0, 0];
  const scale = Math.min(LARGEST_ZOOM, Math.max(1, zoom.scale * factor));
  const growth = scale / zoom.scale;
  zoom = { scale, x: x + (zoom.x - x) * growth, y: y + (zoom.y - y) * growth };
  pan(0, 0);
}

export function pan(across, down) {
  const within = (offset, side) => Math.max(-1, Math.min(1, offset / ((side * (zoom.scale - 1)) / 2) || 0)) * ((side * (zoom.scale - 1)) / 2);
  zoom.x = within(zoom.x + across, stage.clientWidth);
  zoom.y = within(zoom.y + down, stage.clientHeight);
  $("large").style.transform = `translate(${zoom.x}px, ${zoom.y}px) scale(${zoom.scale})`;
  $("zoom").textContent = `${zoom.scale.toFixed(1)}×`;
  stage.classList.toggle("zoomed", zoom.scale > 1);
}

$("large").addEventListener("load", ({ target }) => {
  target.style.maxWidth = `${LARGEST_FIT * target.naturalWidth}px`;
});

let travelled = 0;
stage.addEventListener("wheel", (event) => (event.preventDefault(), zoomBy(Math.exp(-event.deltaY / 400), event)), { passive: false });
stage.addEventListener("pointerdown", (event) => ((travelled = 0), stage.setPointerCapture(event.pointerId)));
stage.addEventListener("pointermove", (event) => {
  if (!event.buttons) return;
  travelled += Math.hypot(event.movementX, event.movementY);
  pan(event.movementX, event.movementY);
});
stage.addEventListener("click", (event) => travelled < 5 && zoomBy(zoom.scale > 1 ? 0 : 3, event));
$("viewer").addEventListener("close", () => isViewing() || ((shown = null), model.current && setCurrent(model.current)));
