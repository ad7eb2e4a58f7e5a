// The grid: drawing it, and moving, ticking and selecting in it.

import { $, counted, el, fill, key, patch } from "./dom.js";
import { chip, hued, keyOf, today } from "./labels.js";
import { commands, isUndecided, model, outcomeOf, proposalOf, selected, tilesOf } from "./model.js";
import { drawTile, forget, tileNode } from "./tiles.js";
import { GROUPS } from "./words.js";

const WIDTHS = { largest: 200, usual: 130, smallest: 106 }; // of a tile and its gap, in pixels

let built = [];
let anchor = null; // where a range of selected images starts
let dragged = null;

addEventListener("resize", layOut);

/** `draw` fills it, which the layout waits for. */
export function buildGrid(draw) {
  forget(built);
  built = tilesOf();
  fill($("grid"), model.page.groups.map(groupNode));
  model.current = anchor = null;
  draw();
  $("scroller").scrollTop = 0;
  layOut();
  if (built.length) setCurrent(inReadingOrder()[0], false);
}

export function drawGrid() {
  for (const group of model.page.groups) drawHeader(group);
  tilesOf().forEach(drawTile);
}

export function focusGrid() {
  if (model.current) setCurrent(model.current);
  else if (!$("atlas").hidden) $("canvas").focus();
  else ($("empty").querySelector(".choices > *") ?? $("empty")).focus();
}

export function setCurrent(tile, focus = true, scroll = true) {
  if (model.current) model.current.face.tabIndex = -1;
  model.current = tile;
  tile.face.tabIndex = 0;
  if (!focus) return;
  tile.face.focus({ preventScroll: true });
  if (scroll) tile.face.scrollIntoView({ block: "nearest" });
}

/** As the eye finds them. Small groups fill gaps, so this is not the order in which they came. */
export function inReadingOrder() {
  const placed = tilesOf().map((tile) => ({ tile, box: tile.face.getBoundingClientRect() }));
  placed.sort((one, other) => Math.round((one.box.top - other.box.top) / 20) || one.box.left - other.box.left);
  return placed.map(({ tile }) => tile);
}

export function move(across, down, selecting) {
  if (!model.current) return;
  const order = inReadingOrder();
  const from = model.current.face.getBoundingClientRect();
  const distance = (tile) => {
    const box = tile.face.getBoundingClientRect();
    const ahead = (box.top - from.top) * down;
    return ahead > 20 ? 100 * ahead + Math.abs(box.left - from.left) : Infinity;
  };
  const vertical = order.filter((tile) => distance(tile) < Infinity).sort((one, other) => distance(one) - distance(other));
  const target = (down ? vertical[0] : order[order.indexOf(model.current) + across]) ?? model.current;
  if (selecting) select([model.current, target], true);
  setCurrent(target);
}

/** An image with a suggestion is ticked or unticked. Any other has nothing to accept, so it is selected. */
export function toggle(tile) {
  if (proposalOf(tile) === null || selected().length || model.selecting) return select([tile]);
  Object.assign(tile, { ticked: !tile.ticked, seen: true });
  commands.draw();
}

export function select(tiles, on = !tiles.every((tile) => tile.selected)) {
  for (const tile of tiles) tile.selected = on;
  anchor = on ? tiles.at(-1) : null;
  commands.draw();
}

/** Those that the person has not set apart, by an answer or by unticking them. */
export function selectGroup(group = model.current?.group) {
  const remaining = group?.tiles.filter((tile) => !outcomeOf(tile) && (tile.ticked || !tile.suggested));
  if (group) select(remaining.length ? remaining : group.tiles);
}

// An element with a `data-label` takes the images that are dropped on it.
for (const kind of ["dragover", "dragleave", "drop"]) {
  addEventListener(kind, (event) => {
    const target = dragged && event.target.closest?.("[data-label]");
    if (!target) return;
    event.preventDefault();
    target.classList.toggle("receiving", kind === "dragover");
    if (kind === "drop" && !target.contains(dragged.node)) commands.receive(JSON.parse(target.dataset.label), dragged.selected ? selected() : [dragged]);
  });
}

/** The largest tiles at which the whole page is in sight, so that nobody accepts what they have not seen. */
function layOut() {
  const columnsOf = (width) => Math.max(2, Math.floor($("grid").clientWidth / width));
  const fits = () => $("scroller").scrollHeight - $("scroller").clientHeight < 48; // which hides no picture
  for (let columns = columnsOf(WIDTHS.largest) + 1; columns <= columnsOf(WIDTHS.smallest); columns++) {
    setColumns(columns);
    if (fits()) return;
  }
  setColumns(Math.max(columnsOf(WIDTHS.usual), Math.min(5, columnsOf(WIDTHS.smallest))));
}

function setColumns(columns) {
  $("grid").style.setProperty("--columns", columns);
  [...$("grid").children].forEach((node) => {
    const size = node.childElementCount - 1;
    node.style.gridColumn = `span ${Math.min(size, columns)}`;
    node.style.gridRow = `span ${Math.ceil(size / columns)}`;
  });
}

function groupNode(group) {
  const { kind, label, tiles } = group;
  const onclick = ({ target }) => {
    if (!target.matches("button")) return;
    setCurrent(tiles[0], true, false);
    if (!target.matches(".make")) return selectGroup(group);
    const chosen = tiles.filter((tile) => tile.selected);
    commands.choose(chosen.length ? chosen : tiles.filter((tile) => isUndecided(tile) && tile.seen && !tile.missing));
  };
  const attributes = { role: "group", "data-label": label && JSON.stringify(label) };
  group.node = el(`section.group.${kind}`, attributes, el("header", { onclick }), tiles.map(wired));
  group.node.classList.toggle("narrow", tiles.length === 1);
  return group.node;
}

function drawHeader({ kind, label, tiles, size, node }) {
  const heading = el("h2", {}, GROUPS[kind] ?? (label.length > 1 ? chip(label) : chip(label)[1]));
  if (label) hued(node, label);
  node.ariaLabel = heading.textContent;
  patch(node.firstChild,
    label?.length === 1 && key(keyOf(today(label)[0])), heading,
    el("span.count", {}, size > tiles.length ? `${tiles.length} of ${counted(size, "image")}` : String(tiles.length)),
    el("button.quiet", { tabindex: -1, "aria-label": `Select the group ${heading.textContent}` }, "Select"),
    kind === "alike" && el("button.make", {}, "Make a class"));
}

function wired(tile) {
  const node = tileNode(tile);
  node.addEventListener("pointermove", (event) => pointed(tile, event));
  node.addEventListener("click", (event) => (tile.face.contains(event.target) && clicked(tile, event), setCurrent(tile, true, false)));
  node.addEventListener("dragstart", (event) => ((dragged = tile), event.dataTransfer.setData("text/plain", tile.name)));
  node.addEventListener("dragend", () => (dragged = null));
  return node;
}

function pointed(tile, event) {
  const moved = event.movementX || event.movementY; // not so when the grid scrolls under a resting pointer
  if (moved && !(document.activeElement instanceof HTMLInputElement)) setCurrent(tile, true, false);
}

function clicked(tile, event) {
  if (event.shiftKey && anchor) {
    const order = inReadingOrder();
    const ends = [order.indexOf(anchor), order.indexOf(tile)];
    select(order.slice(Math.min(...ends), Math.max(...ends) + 1), true);
  } else if (event.shiftKey || event.ctrlKey || event.metaKey) select([tile]);
  else toggle(tile);
}
