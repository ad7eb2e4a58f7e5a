// Giving answers. A tile shows one as done only after the server has written it.

import { $, counted, name } from "./dom.js";
import { focusGrid, redraw, setCurrent } from "./grid.js";
import { DROP, isOpen, model, selected, tilesOf } from "./model.js";
import { sharedLabels, toggling } from "./label_sets.js";
import { isLoading, open, refresh, show } from "./navigation.js";
import { pick } from "./picker.js";
import { post, Refused } from "./server.js";
import { announce, dismiss, tell, warn } from "./toast.js";
import { drawViewer, isViewing, step } from "./viewer.js";
import { leftOver, WORK } from "./views.js";

const KEPT_PAGES = 50;
const earlier = []; // accepted pages, for undo to bring back
let last = Promise.resolve();
let accepting = false;

/** Changes go one at a time and in order, however fast the keys come. */
export function inTurn(task) {
  const result = last.then(task);
  last = result.catch(() => {});
  return result;
}

export const hasPending = () => tilesOf().some((tile) => tile.pending);
const targets = () => (selected().length && !isViewing() ? selected() : [model.current].filter(Boolean));

export function give(label, tiles = targets()) {
  return act(tiles, () => send(tiles.map((tile) => [tile, label])));
}

export const skip = (tiles = targets()) => act(tiles, () => send([], tiles.filter((tile) => !tile.done)));

export function takeBack(tiles = targets()) {
  const answered = tiles.filter((tile) => tile.unsaved);
  return answered.length && inTurn(() => send(answered.map((tile) => [tile, null])));
}

export function giveAlternative() {
  const tile = model.current;
  return tile?.alternative && give(tile.alternative, [tile]);
}

export async function choose(tiles = targets()) {
  if (!tiles.length) return;
  const { multiLabel } = model.state;
  const lead = multiLabel ? "Add or remove a label for " : "Class for ";
  const title = [lead, tiles.length > 1 ? `${tiles.length} images` : name(tiles[0].name)];
  const first = multiLabel ? [] : [tiles[0].alternative, tiles[0].proposal, ...model.keyed];
  const choice = await pick(title, { first, forImages: true, present: multiLabel ? sharedLabels(tiles) : undefined });
  if (!isViewing()) focusGrid();
  if (choice?.command) return choice.command === "drop" ? give(DROP, tiles) : skip(tiles);
  if (!choice) return;
  const answersFor = multiLabel ? toggling(tiles) : (label) => tiles.map((tile) => [tile, label]);
  await act(tiles, async () => {
    if (choice.label) return send(answersFor(choice.label));
    const created = await post("create", { name: choice.create });
    await refresh();
    await send(answersFor(created.name));
  });
}

/** The tiles are unticked at once: should the answer fail, accepting must not give them the class it was to replace. */
async function act(tiles, task) {
  if (!tiles.length || isLoading() || accepting) return;
  for (const tile of tiles) {
    Object.assign(tile, { wasTicked: tile.wasTicked ?? tile.ticked, ticked: false, selected: false, pending: true });
  }
  redraw(tiles);
  if (isViewing()) step(1);
  else focusGrid();
  try {
    await inTurn(task);
  } finally {
    for (const tile of tiles) tile.pending = false;
    redraw(tiles);
  }
}

/** Resolves to whether all of it went in. */
async function send(answers, skipped = []) {
  const reply = await post("answer", {
    answers: answers.map(([{ id, revision, proposal }, label]) => ({ id, revision, proposal, label })),
    skip: skipped.map((tile) => tile.id),
    asked: ["suspects", "next"].includes(model.view.queue),
  }).catch((error) => {
    throw error instanceof Refused ? new Refused(`that answer was not recorded: ${error.message}`) : error;
  });
  answers.forEach(([tile, label], n) => {
    const contested = reply.conflicts.includes(tile.id);
    Object.assign(tile, reply.tiles[n], { contested, pending: false });
    if (label === null && !contested) reopen(tile);
    else tile.done = "answered";
  });
  for (const tile of skipped) tile.done = "skipped";
  if ($("toast").className === "problem") dismiss();
  if (reply.conflicts.length) {
    const count = reply.conflicts.length;
    warn(`Another tab had already changed ${counted(count, "image")}, outlined here, and that change was kept. Answer again to overrule it.`);
  } else announce(`${counted(answers.length, "answer")} written, ${skipped.length} skipped.`);
  model.state.canUndo = true;
  redraw([...answers.map(([tile]) => tile), ...skipped]);
  drawViewer();
  refresh();
  return !reply.conflicts.length;
}

function reopen(tile) {
  // One that came with its answer has no suggestion to go back to, so it shows the label that it has now.
  const hasMoved = tile.proposal === null && model.view.queue === "answers";
  Object.assign(tile, { done: hasMoved && "answered", ticked: tile.wasTicked ?? tile.ticked, wasTicked: null, contested: false });
}

export async function accept() {
  if (isViewing()) return isOpen(model.current) ? give(model.current.proposal) : step(1);
  if (selected().length) return choose();
  if (accepting || isLoading() || $("accept").hidden) return;
  const { view, page } = model;
  accepting = true;
  try {
    await inTurn(async () => {
      if (page !== model.page) return;
      const ticked = tilesOf().filter((tile) => isOpen(tile) && tile.ticked);
      const skipped = leftOver();
      for (const tile of ticked) tile.pending = true;
      redraw(ticked);
      const whole = await send(ticked.map((tile) => [tile, tile.proposal]), skipped).finally(() => {
        for (const tile of ticked) tile.pending = false;
        redraw(ticked);
      });
      if (!whole || page !== model.page) return;
      earlier.push({ view, page });
      earlier.splice(0, earlier.length - KEPT_PAGES);
      await open(view, { offset: WORK.includes(view.queue) ? 0 : offsetAfter() });
    });
  } finally {
    accepting = false;
  }
}

/** Answered images leave a class's given and predicted parts, which moves the rest forward. */
export function offsetAfter() {
  const { view, page } = model;
  const shrinks = view.queue === "class" && view.part !== "answered";
  return page.undone ? 0 : page.offset + tilesOf().filter((tile) => !(shrinks && tile.done === "answered")).length;
}

export function undo() {
  return inTurn(async () => {
    const { tiles: restored, conflicts } = await post("undo");
    await refresh();
    if (!restored.length) {
      tell("The classes are as they were.");
      return open(model.view.queue === "class" ? { queue: "next" } : model.view);
    }
    const holdsThem = ({ page }) => restored.every(({ id }) => tilesOf(page).some((tile) => tile.id === id));
    const home = [model, ...earlier.toReversed()].find(holdsThem) ?? { view: model.view, page: pageOf(restored) };
    const tiles = restored.map(({ id, revision, label, answered, unsaved }) => {
      const tile = Object.assign(tilesOf(home.page).find((each) => each.id === id), { revision, label, answered, unsaved });
      reopen(tile);
      return Object.assign(tile, { contested: conflicts.includes(id) }, unsaved && { done: "answered" });
    });
    if (home !== model) show(home.view, home.page);
    redraw(tiles);
    if (tiles.length === 1) setCurrent(tiles[0]);
    drawViewer();
    if (conflicts.length) warn(`Another tab has since changed ${counted(conflicts.length, "image")}, outlined here, and that change was kept.`);
    else tell(`Undone for ${counted(tiles.length, "image")}.`);
  });
}

/** For answers whose page has gone, as after a reload. */
function pageOf(tiles) {
  const groups = [...Map.groupBy(tiles, (tile) => tile.proposal ?? tile.label)];
  const kind = (label) => (label === DROP ? "dropped" : label ? "class" : "unsorted");
  return { undone: true, groups: groups.map(([label, members]) => ({ kind: kind(label), label, tiles: members })) };
}
