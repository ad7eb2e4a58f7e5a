// One image of the grid, drawn from its status.

import { clipped, el, icon, name, patch, percent, plain } from "./dom.js";
import { chip, DROP, hued, isClasses, nameOf, same, textOf } from "./labels.js";
import { commands, isCopy, isTicked, keeperOf, model, outcomeOf, proposalOf, statusOf } from "./model.js";
import { SPLITS } from "./words.js";

const GLANCE = 250; // milliseconds for which a picture is in sight before it counts as seen
const tileOfFace = new WeakMap();

const sight = new IntersectionObserver((entries) => {
  for (const { target, intersectionRatio } of entries) glance(tileOfFace.get(target), { inSight: intersectionRatio >= 0.6 });
}, { threshold: 0.6 });

function glance(tile, change) {
  clearTimeout(Object.assign(tile, change).timer);
  if (tile.inSight && tile.loaded && !tile.seen) tile.timer = setTimeout(() => ((tile.seen = true), drawTile(tile), commands.drawBar()), GLANCE);
}

export function forget(tiles) {
  sight.disconnect();
  for (const tile of tiles) clearTimeout(tile.timer);
}

export function tileNode(tile) {
  const image = el("img", { src: `image/${tile.id}/small`, alt: "", draggable: "false" });
  image.onload = () => {
    const shape = image.naturalWidth / image.naturalHeight;
    image.classList.toggle("whole", Math.max(shape, 1 / shape) > 1.6); // a square would hide too much of it
    glance(tile, { loaded: true });
  };
  image.onerror = () => {
    image.replaceWith(el("span.missing", {}, "Its file has changed or gone"));
    glance(tile, { loaded: true, missing: true });
    commands.draw();
  };
  tile.face = el("div.face", { role: "checkbox", tabindex: -1, draggable: "true" }, image, el("span.tick", {}, icon("check")), el("div.marks"));
  tileOfFace.set(tile.face, tile);
  sight.observe(tile.face);
  const corner = el("div.corner", {},
    button("button", "chooseOne", "Choose a class, drop or skip (C)", icon("next")),
    button("button", "view", "Large view (V)", icon("enlarge")));
  return (tile.node = el("div.tile", { "data-name": tile.name }, tile.face, corner, el("div.under")));
}

export function drawTile(tile) {
  const { node, face } = tile;
  const [outcome, isOpen] = [outcomeOf(tile), proposalOf(tile) !== null];
  const states = {
    ticked: isTicked(tile),
    unticked: isOpen && !tile.ticked && tile.suggested !== DROP,
    dropping: proposalOf(tile) === DROP,
    settled: !isOpen && (outcome || statusOf(tile).answered || isCopy(tile) || tile.missing),
    changed: outcome,
    dropped: outcome && statusOf(tile).label === DROP,
    contested: tile.refusal,
    selected: tile.selected,
    pending: tile.pending,
  };
  for (const [state, on] of Object.entries(states)) node.classList.toggle(state, Boolean(on));
  face.ariaChecked = String(Boolean(states.ticked || tile.selected));
  face.ariaLabel = plain(`${tile.name}, ${inWords(tile)}${tile.selected ? ", selected" : ""}`);
  patch(node.querySelector(".marks"), outcome ? outcomeNode(tile) : tagsOf(tile), tile.refusal && el("span.refusal", {}, tile.refusal));
  patch(node.lastChild, shortcutOf(tile));
}

function inWords(tile) {
  const [{ label }, proposal] = [statusOf(tile), proposalOf(tile)];
  const now = label === DROP ? "dropped" : label ? `labelled ${textOf(label)}` : "no label";
  if (outcomeOf(tile) === "skipped") return `${now}, skipped`;
  return proposal ? `${now}, suggested: ${proposal === DROP ? DROP : textOf(proposal)}` : now;
}

function outcomeNode(tile) {
  const { label, answered } = statusOf(tile);
  if (outcomeOf(tile) === "skipped" || !label) return el("span.verdict", {}, icon("skipped"), outcomeOf(tile) === "skipped" ? "Skipped" : "No label");
  if (label === DROP) return el("span.verdict", {}, icon("dropped"), "Dropped");
  return hued(el("span.verdict", {}, answered && icon("check"), label.length > 1 ? nameOf(label) : clipped(textOf(label))), label);
}

function tagsOf(tile) {
  const tag = (text, kind = "") => el(`span.tag.clip${kind}`, {}, text);
  const [{ queue, text }, { label, skipped }] = [model.view, statusOf(tile)];
  const agreeing = tile.votes.filter(([, vote]) => same(vote, label)).length;
  const theirs = queue === "annotator" && tile.votes.find(([who]) => who === text)?.[1];
  const figure = tile.votes.length && !statusOf(tile).answered ? `${agreeing} of ${tile.votes.length}` : tile.confidence !== null && percent(tile.confidence);
  return el("div.tags", {},
    isCopy(tile) && tag(tile === keeperOf(tile.group) ? "Keep" : "Drop", tile === keeperOf(tile.group) ? ".good" : ""),
    (tile.split || queue === "leaks") && tag(SPLITS[tile.split ?? "train"]),
    tile.group.kind === "conflict" && label && tag(nameOf(label)),
    tile.group.kind === "source" && isClasses(tile.suggested ?? label) && tag(nameOf(tile.suggested ?? label)),
    tile.byNames && tag("By name"),
    skipped.length > 0 && tag("Skipped"),
    tile.suspect && ["class", "search", "similar", "lasso"].includes(queue) && tag("Suspect", ".warn"),
    theirs && tag(["said ", nameOf(theirs)], same(theirs, label) ? "" : ".warn"),
    queue === "search" ? tag(name(tile.name.split("/").at(-1))) : figure && !theirs && !isCopy(tile) && tag(figure, ".count"));
}

/** One click for what is likeliest to be wanted, other than accepting. */
function shortcutOf(tile) {
  const { label, answered, skipped } = statusOf(tile);
  const other = isCopy(tile) ? tile !== keeperOf(tile.group) && tile.group.kind !== "leak" && label : tile.alternative;
  if (skipped.length) return button("button.quiet", "takeBackOne", "Bring back (Backspace)", "Bring back");
  if (isCopy(tile) ? label === DROP : answered) return button("button.quiet", "takeBackOne", "Take back (Backspace)", "Take back");
  if (!isClasses(other)) return button("button.quiet", "chooseOne", "Choose class (C)", "Choose class…");
  const [verb, lead] = same(other, label) ? ["Keep as", "keep"] : ["Label as", tile.suggested ? "or" : "maybe"];
  return button("button.quiet", "alternative", `${verb} ${textOf(other)} (A)`, lead, hued(chip(other)[1], other));
}

/** Each has a key, so Tab need not stop at it. */
function button(spec, command, label, ...content) {
  return el(spec, { tabindex: -1, "data-do": command, "aria-label": plain(label), title: plain(label) }, content);
}
