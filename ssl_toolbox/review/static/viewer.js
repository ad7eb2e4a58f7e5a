// The large view of the current image: zoom, the reason that it is here, and the labelled images nearest to it.

import { $, clipped, el, fill, key, name, percent, plain } from "./dom.js";
import { inReadingOrder, setCurrent } from "./grid.js";
import { dot, DROP, isOpen, model } from "./model.js";
import { get } from "./server.js";

const LARGEST_ZOOM = 16;
const LARGEST_FIT = 8; // screen pixels to one of the image, before any zoom
const stage = $("stage");
let zoom, shown;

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
  fill($("viewer-name"), name(file), el("span.count", {}, clipped(`${folder}/`)));
  if ($("viewer-actions").contains(document.activeElement)) stage.focus();
  fill($("viewer-actions"), actionsFor(tile));
  const details = await get(`details/${tile.id}`);
  if (tile !== model.current) return;
  $("viewer-name").title = plain(details.path);
  fill($("reason"), reasons(tile, details).map((line) => el("p", {}, line)));
  fill($("related"), strip("Near-duplicates", details.duplicates), strip("Nearest labelled images", details.nearest));
}

function showImage(tile) {
  // The thumbnail is at hand, so the last image never stands under this one's name.
  Object.assign($("large"), { src: `image/${tile.id}/small`, alt: plain(tile.name), hidden: false });
  $("unreadable").hidden = true;
  fill($("reason"));
  fill($("related"));
  const full = Object.assign(new Image(), { src: `image/${tile.id}/large` });
  full.onload = () => tile === shown && ($("large").src = full.src);
  full.onerror = () => tile === shown && (($("large").hidden = true), ($("unreadable").hidden = false));
  zoom = { scale: 1, x: 0, y: 0 };
  pan(0, 0);
}

function actionsFor(tile) {
  const button = (spec, command, letter, ...content) => el(spec, { "data-do": command }, content, key(letter));
  const about = (verb, label) => el("span.clip", {}, label === DROP ? "Drop this copy" : [verb, name(label)]);
  const { proposal, alternative: other, label } = tile;
  const verb = (given) => (given === label ? "Keep as " : "Label as ");
  return [
    isOpen(tile) && button("button.primary.wide", "accept", "Enter", about(verb(proposal), proposal)),
    other && !tile.done && button("button.wide", "alternative", "A", about(verb(other), other)),
    button("button.wide", "choose", "C", "Choose a class"),
    button("button", "drop", "D", "Drop"),
    button("button", "skip", "S", "Skip"),
    button("button", "undo", "U", "Undo"),
  ];
}

function reasons(tile, { prediction, confidence, wrong, suggested, nearest, duplicates }) {
  const { label } = tile;
  if (label === DROP) return ["You dropped this image. Its file is untouched."];
  const tally = (wanted) => {
    const count = nearest.filter((each) => each.label === wanted).length;
    return nearest.length > 1 && [`Of the ${nearest.length} nearest labelled images, ${count || "none"} ${count > 1 ? "are" : "is"} `, name(wanted), "."];
  };
  const conflict = duplicates.find((each) => label && ![label, null, DROP].includes(each.label));
  const lines = [];
  if (tile.answered) lines.push(["You labelled this ", name(label), "."]);
  else if (label && tile.suspect) {
    lines.push(["Labelled ", name(label), ", but it looks like ", name(suggested), `. The chance that the label is wrong is ${percent(wrong)}.`], tally(suggested));
  } else if (label) lines.push(["Labelled ", name(label), " in your files."], tally(label));
  else if (tile.unknown) lines.push(["It is unlike every class. The closest is ", name(prediction), "."]);
  else if (tile.byNames) lines.push(["Model-labelled as ", name(prediction), " from the class names. That is not an answer until you accept it."]);
  else if (prediction) lines.push(["No label yet. The model predicts ", name(prediction), `, and is ${percent(confidence)} sure.`], tally(prediction));
  else lines.push("No label yet, and no model to predict one.");
  if (conflict) lines.push(["A near-identical image is labelled ", name(conflict.label), "."]);
  return lines.filter(Boolean);
}

function strip(title, images) {
  const caption = (label) => (label && label !== DROP ? [dot(label), clipped(label)] : label ? "Dropped" : "No label");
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
