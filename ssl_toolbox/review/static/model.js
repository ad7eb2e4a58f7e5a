// What the page knows. All that is true of an image is its status, which only the server's log changes. A tile adds
// the suggestion that it came with, and what the person has yet to send: a tick, a selection, an action under way.

import { DROP, same } from "./labels.js";

export const model = {
  state: null, // the server's summary
  statuses: new Map(), // by image
  view: null,
  page: { groups: [] },
  current: null, // the tile under the focus
  selecting: false, // a tap selects, as a tablet has no Ctrl key
};

/** The queues that the model fills, and that empty as one works. The other views are browsed. */
export const WORK = ["suspects", "disputed", "next", "unknown", "duplicates", "tests", "leaks", "outliers", "flaws"];

export const isWork = () => WORK.includes(model.view.queue);
export const tilesOf = (page = model.page) => page.groups.flatMap((group) => group.tiles);
export const selected = () => tilesOf().filter((tile) => tile.selected);
export const statusOf = (tile) => model.statuses.get(tile.id);
export const isCopy = (tile) => ["duplicates", "conflict", "leak"].includes(tile.group.kind);
const isSkipped = (tile) => statusOf(tile).skipped.includes(model.view.queue);

/** Of near-duplicates, the one to stay: the test image, or the last to be given a label, or the most credible. */
export function keeperOf({ kind, tiles }) {
  const lateness = (tile) => (kind !== "leak" && statusOf(tile).answered ? statusOf(tile).revision : -1);
  const live = tiles.filter((tile) => statusOf(tile).label !== DROP && !tile.missing);
  return live.reduce((best, tile) => (lateness(tile) > lateness(best) ? tile : best), live[0]);
}

/** What accepting would answer for it, or null. */
export function proposalOf(tile) {
  const { answered, label } = statusOf(tile);
  if (tile.missing || isSkipped(tile)) return null;
  if (isCopy(tile)) return label === DROP || tile === keeperOf(tile.group) ? null : DROP;
  return answered ? null : tile.suggested;
}

/** "skipped" or "answered", if the log says something else of it than its place in the grid does. */
export function outcomeOf(tile) {
  const { answered, label } = statusOf(tile);
  if (isSkipped(tile)) return "skipped";
  return (isCopy(tile) ? label === DROP : !same(answered ? label : null, tile.answer)) ? "answered" : null;
}

export const isTicked = (tile) => proposalOf(tile) !== null && tile.ticked && Boolean(tile.seen) && !tile.pending;

/** Whether the queue would ask about it again. */
export function isUndecided(tile) {
  if (tile.pending || outcomeOf(tile)) return false;
  return isCopy(tile) ? tile !== keeperOf(tile.group) : !statusOf(tile).answered;
}

export const unseen = () => tilesOf().filter((tile) => !tile.seen && isUndecided(tile) && (isWork() || tile.ticked));

/** The images that moving on sets aside. */
export const leftOver = () => (isWork() && !unseen().length ? tilesOf().filter((tile) => isUndecided(tile) && !isTicked(tile)) : []);

/** Modules ask for an action by name, so that a key, a button and a drop all take the same road. */
export const commands = {};
