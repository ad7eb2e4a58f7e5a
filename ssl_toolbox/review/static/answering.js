// Giving answers. A tile is pending until the log has been read again, and only the log makes it done.

import { $, counted, name } from "./dom.js";
import { focusGrid, setCurrent } from "./grid.js";
import { DROP, isClasses, today } from "./labels.js";
import { commands, isCopy, isTicked, isWork, keeperOf, leftOver, model, proposalOf, selected, statusOf, tilesOf, unseen } from "./model.js";
import { isLoading, open, refresh, show, turnPage } from "./navigation.js";
import { pick } from "./picker.js";
import { inTurn, post, Refused } from "./server.js";
import { announce, dismiss, tell, warn } from "./toast.js";
import { isViewing, step } from "./viewer.js";
import { addressOf, viewAt } from "./views.js";

const SKIP = "skip";
let accepting = false;

const targets = () => (selected().length && !isViewing() ? selected() : [model.current].filter(Boolean));
const ownOf = (tile) => [statusOf(tile).label, statusOf(tile).beforeDrop].find(isClasses) ?? [];
const has = (tile, number) => statusOf(tile).label !== DROP && ownOf(tile).includes(number);
export const sharedClasses = (tiles) => ownOf(tiles[0]).filter((number) => tiles.every((tile) => has(tile, number)));

export const give = (label, tiles = targets()) => act(tiles, () => label);

/** With several labels an image, it leaves the images' own labels if they all have it, and otherwise joins them. */
export function giveClass(number, tiles = targets()) {
  if (!model.state.multiLabel) return give([number], tiles);
  const toggled = (tile) => (sharedClasses(tiles).includes(number) ? ownOf(tile).filter((each) => each !== number) : [...ownOf(tile), number]);
  return act(tiles, toggled, { stay: true });
}

/** For images that were dragged onto a class. They lose none of several labels. */
export const receive = (label, tiles) => act(tiles, (tile) => (model.state.multiLabel ? [...ownOf(tile), ...label] : label));

export function skip(tiles = targets()) {
  return isWork() ? give(SKIP, tiles) : tell("Only a queue has images to skip.");
}

export function takeBack(tiles = targets()) {
  const done = tiles.filter((tile) => tile.pending || statusOf(tile).answered || statusOf(tile).skipped.length);
  return done.length ? act(done, () => null, { stay: true }) : tell("There is no answer to take back.");
}

export function giveAlternative(tile = model.current) {
  const label = tile && (isCopy(tile) ? statusOf(tile).label : tile.alternative);
  return isClasses(label) ? give(label, [tile]) : choose();
}

export async function choose(tiles = targets()) {
  if (!tiles.length) return;
  const { multiLabel } = model.state;
  const title = [multiLabel ? "Add or remove a label for " : "Class for ", tiles.length > 1 ? `${tiles.length} images` : name(tiles[0].name)];
  const first = multiLabel ? [] : [tiles[0].alternative, tiles[0].suggested].filter(isClasses).flatMap(today);
  const choice = await pick(title, { first, forImages: true, present: multiLabel ? sharedClasses(tiles) : undefined });
  if (!isViewing()) focusGrid();
  if (choice?.command) return choice.command === DROP ? give(DROP, tiles) : skip(tiles);
  if (choice?.create) return act(tiles, (tile) => (multiLabel ? ownOf(tile) : []), { stay: multiLabel, newClass: choice.create });
  if (choice) return giveClass(choice.number, tiles);
}

async function act(tiles, labelOf, { stay, newClass } = {}) {
  if (!tiles.length) return;
  if (isLoading() || accepting) return tell("That was not taken, as the grid is about to change.");
  if (!stay) for (const tile of tiles) tile.selected = model.selecting = false;
  const sent = send(tiles, labelOf, newClass);
  if (!isViewing()) focusGrid();
  else if (!stay) step(1);
  try {
    await sent;
  } catch (error) {
    for (const tile of tiles) tile.ticked = false; // or accepting would give them the class that this was to replace
    commands.draw();
    throw error;
  }
}

/** `labelOf` is asked in its turn, and may give undefined for no answer. Resolves to whether all of them went in. */
async function send(tiles, labelOf, newClass) {
  const { view, page } = model;
  for (const tile of tiles) tile.pending = (tile.pending ?? 0) + 1;
  return inTurn(async () => {
    try {
      const answers = tiles.map((tile) => answerFor(tile, labelOf(tile))).filter(({ label }) => label !== undefined);
      const { refused } = await post("answer", { answers, queue: view.queue, view: addressOf(view), page: page.id, new_class: newClass }).catch((error) => {
        throw error instanceof Refused ? new Refused(`that answer was not recorded: ${error.message}`) : error;
      });
      if ($("toast").className === "problem") dismiss();
      await refresh();
      announce(`${counted(answers.length, "answer")} written.`);
      return noteRefusals(tiles, refused);
    } finally {
      for (const tile of tiles) tile.pending--;
    }
  });
}

function answerFor(tile, label) {
  const { id, suggested, confidence } = tile;
  const keeper = isCopy(tile) && label === DROP ? keeperOf(tile.group) : null;
  return { id, revision: statusOf(tile).revision, label, suggested, confidence, keeps: keeper === tile ? null : keeper?.id };
}

function noteRefusals(tiles, refused) {
  for (const tile of tiles) Object.assign(tile, { refusal: refused[tile.id] }, refused[tile.id] && { ticked: false });
  const count = Object.keys(refused).length;
  if (count) warn(`${counted(count, "image")} stayed as before, and each of those says why.`);
  return !count;
}

export async function accept() {
  if (isViewing()) return proposalOf(model.current) && !model.current.pending ? give(proposalOf(model.current)) : step(1);
  if (selected().length) return choose();
  if (accepting || isLoading() || $("accept").hidden) return;
  const { view, page } = model;
  const [waiting, skipped] = [unseen(), leftOver()];
  const ticked = new Map(tilesOf().filter(isTicked).map((tile) => [tile, proposalOf(tile)]));
  // What an earlier action or another tab has changed meanwhile is left alone.
  const labelOf = (tile) => (page !== model.page ? ticked.get(tile) : !ticked.has(tile) ? SKIP : proposalOf(tile) ? ticked.get(tile) : undefined);
  accepting = true;
  try {
    const isWhole = await send([...ticked.keys(), ...skipped], labelOf);
    if (!isWhole || page !== model.page) return;
    if (!waiting.length) return await (isWork() || page.undone ? open(view) : turnPage(1));
    setCurrent(waiting.at(-1));
    setCurrent(waiting[0]);
    tell(`${counted(waiting.length, "image")} had not been in sight yet.`);
  } finally {
    accepting = false;
  }
}

export function undo() {
  return inTurn(async () => {
    const { images, refused, view, page } = await post("undo", { entry: model.state.undo });
    const here = () => tilesOf().filter((tile) => images.includes(tile.id));
    const home = view && images.length ? viewAt(view) : model.view;
    if (images.length && here().length === images.length && view === addressOf(model.view)) await refresh();
    else await (page && view ? show(home, page) : open(home));
    if (here().length === 1) setCurrent(here()[0]);
    if (noteRefusals(here(), refused)) tell(images.length ? `Undone for ${counted(images.length, "image")}.` : "The classes are as they were.");
  });
}
