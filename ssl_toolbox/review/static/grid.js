// The grid: drawing it, and moving, ticking and selecting in it.

import { $, clipped, el, fill, icon, key, name, percent, plain } from "./dom.js";
import { commands, DROP, hued, isOpen, keyOf, model, selected, tilesOf } from "./model.js";
import { drawBar } from "./views.js";

const WIDTHS = { largest: 200, usual: 130, smallest: 106 }; // of a tile and its gap, in pixels
const TITLES = { unsorted: "No suggestion yet", unknown: "Unlike any class", dropped: "Dropped", duplicates: "Near-duplicates" };

const nodes = new WeakMap();
let anchor = null; // where a range of selected images starts
let dragged = null;

addEventListener("resize", layOut);

export function drawGrid() {
  fill($("grid"), model.page.groups.map(groupNode));
  $("scroller").scrollTop = 0;
  model.current = anchor = null;
  redraw(tilesOf());
  layOut();
  if (tilesOf().length) setCurrent(inReadingOrder()[0], false);
}

export function redraw(tiles) {
  for (const tile of tiles) if (nodes.get(tile)?.isConnected) drawTile(tile);
  drawBar();
}

export function focusGrid() {
  if (model.current) setCurrent(model.current);
  else ($("empty").querySelector("a, button") ?? $("empty")).focus();
}

export function setCurrent(tile, focus = true, scroll = true) {
  if (model.current) faceOf(model.current).tabIndex = -1;
  model.current = tile;
  faceOf(tile).tabIndex = 0;
  if (!focus) return;
  faceOf(tile).focus({ preventScroll: true });
  if (scroll) faceOf(tile).scrollIntoView({ block: "nearest" });
}

/** As the eye finds them. Small groups fill gaps, so this is not the order in which they came. */
export function inReadingOrder() {
  const placed = tilesOf().map((tile) => ({ tile, box: faceOf(tile).getBoundingClientRect() }));
  placed.sort((one, other) => Math.round((one.box.top - other.box.top) / 20) || one.box.left - other.box.left);
  return placed.map(({ tile }) => tile);
}

export function move(across, down, selecting) {
  if (!model.current) return;
  const order = inReadingOrder();
  const from = faceOf(model.current).getBoundingClientRect();
  const distance = (tile) => {
    const box = faceOf(tile).getBoundingClientRect();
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
  if (!isOpen(tile) || selected().length) return select([tile]);
  tile.ticked = !tile.ticked;
  redraw([tile]);
}

export function select(tiles, on = !tiles.every((tile) => tile.selected)) {
  for (const tile of tiles) tile.selected = on;
  anchor = on ? tiles.at(-1) : null;
  redraw(tiles);
}

export function selectGroup(group = model.page.groups.find(({ tiles }) => tiles.includes(model.current))) {
  const remaining = group?.tiles.filter((tile) => !tile.done && (tile.ticked || !tile.proposal));
  if (group) select(remaining.length ? remaining : group.tiles);
}

/** Lets images be dropped on an element, to give them that class. */
export function receiving(element, label) {
  element.addEventListener("dragover", (event) => {
    if (!dragged) return;
    event.preventDefault();
    element.classList.add("receiving");
  });
  element.addEventListener("dragleave", () => element.classList.remove("receiving"));
  element.addEventListener("drop", (event) => {
    event.preventDefault();
    element.classList.remove("receiving");
    if (!element.contains(nodes.get(dragged))) commands.give(label, dragged.selected ? selected() : [dragged]);
  });
  return element;
}

const faceOf = (tile) => nodes.get(tile).firstChild;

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
  const title = TITLES[kind] ?? [kind === "conflict" && "Conflict: all as ", clipped(label)];
  const heading = el("h2", {}, title);
  const onclick = () => (selectGroup(group), setCurrent(tiles[0], true, false));
  const header = el("header", {}, kind === "class" && key(keyOf(label)), heading, el("span.count", {}, String(tiles.length)),
    el("button.quiet", { tabindex: -1, "aria-label": `Select the group ${heading.textContent}`, onclick }, "Select"));
  const node = el(`section.group.${kind}`, { role: "group", "aria-label": heading.textContent }, header, tiles.map(tileNode));
  node.classList.toggle("narrow", tiles.length === 1);
  return kind === "class" ? receiving(hued(node, label), label) : node;
}

function tileNode(tile) {
  const image = el("img", { src: `image/${tile.id}/small`, alt: "", draggable: "false" });
  image.onload = () => {
    const shape = image.naturalWidth / image.naturalHeight;
    image.classList.toggle("whole", Math.max(shape, 1 / shape) > 1.6); // a square would hide too much of it
  };
  image.onerror = () => image.replaceWith(el("span.missing", {}, "Cannot be read"));
  const face = el("div.face", {
    role: "checkbox", tabindex: -1, draggable: "true",
    onclick: (event) => clicked(tile, event),
    ondragstart: (event) => ((dragged = tile), event.dataTransfer.setData("text/plain", tile.name)),
    ondragend: () => (dragged = null),
  }, image, el("span.tick", {}, icon("check")), el("div.marks"));
  const corner = el("div.corner", {},
    tileButton(tile, "button", "Choose a class, drop or skip (C)", () => commands.choose([tile]), icon("next")),
    tileButton(tile, "button", "Large view (V)", commands.view, icon("enlarge")));
  const onpointermove = (event) => pointed(tile, event);
  const node = el("div.tile", { "data-name": tile.name, onpointermove }, face, corner, el("div.under"));
  nodes.set(tile, node);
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
  setCurrent(tile, true, false);
}

function drawTile(tile) {
  const node = nodes.get(tile);
  const open = isOpen(tile);
  const states = {
    ticked: open && tile.ticked,
    unticked: open && !tile.ticked,
    settled: !open && (tile.done || tile.answered || tile.kept),
    changed: tile.done,
    dropped: tile.done && tile.label === DROP,
    contested: tile.contested,
    selected: tile.selected,
    pending: tile.pending,
  };
  for (const [state, on] of Object.entries(states)) node.classList.toggle(state, Boolean(on));
  faceOf(tile).ariaChecked = String(Boolean(states.ticked || tile.selected));
  faceOf(tile).ariaLabel = plain(`${tile.name}, ${inWords(tile)}${tile.selected ? ", selected" : ""}`);
  fill(node.querySelector(".marks"), tile.done ? verdictOf(tile) : tagsOf(tile));
  fill(node.lastChild, shortcutOf(tile));
}

function inWords({ done, label, proposal }) {
  if (done === "skipped") return "skipped";
  const now = label === DROP ? "dropped" : label ? `labelled ${label}` : "no label";
  return done || !proposal ? now : `${now}, suggested: ${proposal}`;
}

function verdictOf({ done, label }) {
  if (done === "skipped" || label === null) return el("span.verdict", {}, icon("skip"), label || done === "skipped" ? "Skipped" : "No label");
  if (label === DROP) return el("span.verdict", {}, icon("dropped"), "Dropped");
  return hued(el("span.verdict", {}, icon("check"), clipped(label)), label);
}

function tagsOf(tile) {
  const tag = (text, kind = "") => el(`span.tag.clip${kind}`, {}, text);
  const { queue } = model.view;
  return el("div.tags", {},
    tile.kept && tag("Keep"),
    tile.proposal === DROP && tag("Drop"),
    tile.byNames && tag("By name"),
    tile.suspect && queue !== "suspects" && queue !== "duplicates" && tag("Suspect", ".warn"),
    queue === "duplicates" && !tile.kept && tile.proposal !== DROP && tile.label && tag(name(tile.label)),
    queue === "search" && tag(name(tile.name.split("/").at(-1))),
    queue !== "search" && tile.confidence !== null && tag(percent(tile.confidence), ".count"));
}

/** One click for what is likeliest to be wanted, other than accepting. */
function shortcutOf(tile) {
  const button = (...rest) => tileButton(tile, "button.quiet", ...rest);
  const { alternative: other, label } = tile;
  if (tile.unsaved) return button("Take back (Backspace)", () => commands.takeBack([tile]), "Take back");
  if (!other || tile.answered) return button("Choose class (C)", () => commands.choose([tile]), "Choose class…");
  const [verb, lead] = other === label ? ["Keep as", "keep"] : ["Label as", tile.proposal ? "or" : "maybe"];
  return button(`${verb} ${other} (A)`, () => commands.give(other, [tile]), lead, hued(clipped(other), other));
}

/** Each has a key, so Tab need not stop at it. */
function tileButton(tile, spec, label, action, ...content) {
  const onclick = () => (setCurrent(tile, true, false), action());
  return el(spec, { tabindex: -1, "aria-label": plain(label), title: plain(label), onclick }, content);
}
