// The queues' words, and all that surrounds the grid: its heading, its tools, the bar below and the empty page.

import { $, clipped, counted, el, fill, icon, key, name, number } from "./dom.js";
import { commands, dot, isOpen, keyOf, model, selected, tilesOf } from "./model.js";

export const QUEUES = {
  suspects: {
    title: "Suspect labels",
    hint: "Grouped by what they seem to be. Put the exceptions right, then accept the rest.",
    empty: ["No label looks wrong"],
  },
  next: {
    title: "Label next",
    hint: "Grouped by the model's prediction. Put the exceptions right, then accept the rest.",
    empty: ["No image is waiting for a label", "Each has one, or is a near copy of one that has. To add images, run fit again."],
  },
  duplicates: {
    title: "Duplicates",
    hint: "Near-duplicates. Accepting keeps one image of each group, and gives conflicting ones the same label.",
    empty: ["No duplicates to settle", "Near-identical images would appear here, with conflicting labels first."],
  },
  unknown: {
    title: "Unknown images",
    hint: "These are unlike every class. Select some, then give them a class, a new one if need be, or drop them.",
    empty: ["No unknown images", "Unlabelled images that resemble none of your classes would appear here."],
  },
  answers: {
    title: "Your answers",
    hint: "Since the last save, newest first. Each is on disk, and can be changed or taken back.",
    empty: ["No answers since the last save", "Each answer you give is listed here until the model is saved."],
  },
  dropped: {
    title: "Dropped",
    hint: "Left out of the data set. Their files are untouched, and a class brings one back.",
    empty: ["Nothing is dropped", "Dropping leaves an image out of the data set, and never touches its file."],
  },
};
/** The queues that the model fills, and that empty as one works. The other views are browsed. */
export const WORK = ["suspects", "next", "duplicates", "unknown"];

const FIRST_HINT = "A varied first batch. Select the images of one kind and give them a class, creating it as you go.";
const UNFLAGGED_HINT = "No label looks wrong. These are the least sure, grouped by their own label, and accepting confirms it.";
const NAMES_HINT = "Some predictions are model-labelled from the class names. None counts until you accept it.";
const PARTS = {
  given: ["Given", "Labelled so in your files.", "No label of this class is unchecked"],
  predicted: ["Predicted", "Unlabelled, and predicted so.", "No image is predicted as this class"],
  answered: ["Answered", "Given or confirmed by you.", "No answer names this class"],
};

export const addressOf = (view) => `#${new URLSearchParams(view)}`;

export function drawFrame() {
  const { view, page } = model;
  const tiles = tilesOf();
  const words = wordsOf(view, tiles);
  fill($("title"), words.title, tiles.length > 0 && !page.undone && el("span.count", {}, extent(tiles.length)));
  $("hint").textContent = page.undone ? "These are back as they were before." : tiles.length ? words.hint : "";
  const focused = $("tools").contains(document.activeElement) && document.activeElement.dataset.tool;
  fill($("tools"), view.queue === "class" && classTools(view), !WORK.includes(view.queue) && pager(tiles.length));
  $("empty").hidden = tiles.length > 0;
  if (!tiles.length) drawEmpty(words);
  $("tools").querySelector(`[data-tool="${focused}"]:enabled`)?.focus();
}

function wordsOf(view, tiles) {
  if (view.queue === "class") {
    const [, hint, empty] = PARTS[view.part];
    return { title: name(view.text), hint, empty: [empty, "The tabs above show its other images."] };
  }
  if (view.queue === "search") {
    const empty = ["No file has that in its name", "The search reads the name of each file and of its folder."];
    return { title: ["Files named “", name(view.text), "”"], hint: "Grouped by label, or by the model's prediction.", empty };
  }
  const words = QUEUES[view.queue];
  if (view.queue === "suspects" && !tiles.some((tile) => tile.suspect || tile.answered)) {
    const { errorsLeft } = model.state;
    return { ...words, hint: `${UNFLAGGED_HINT} ${errorsLeft}`, empty: [words.empty[0], errorsLeft] };
  }
  if (view.queue !== "next") return words;
  if (tiles.some((tile) => tile.byNames)) return { ...words, hint: NAMES_HINT };
  return tiles.some((tile) => tile.proposal) ? words : { ...words, hint: FIRST_HINT };
}

function extent(shown) {
  const { view, page } = model;
  if (view.queue === "duplicates") return `${page.groups.length} of ${counted(page.total, "group")}`;
  if (shown >= page.total) return counted(shown, "image");
  const range = WORK.includes(view.queue) ? shown : `${number(page.offset + 1)}–${number(page.offset + shown)}`;
  return `${range} of ${number(page.total)}`;
}

function classTools(view) {
  const segments = (field, label, choices) =>
    el("div.segments", { role: "group", "aria-label": label }, choices.map(([value, text]) => {
      const onclick = () => commands.go({ ...view, [field]: value });
      return el("button", { "aria-pressed": String(view[field] === value), "data-tool": value, onclick }, text);
    }));
  return [
    segments("part", "Which images", Object.entries(PARTS).map(([part, [text]]) => [part, text])),
    segments("order", "Order", [["doubtful", "Least sure"], ["sure", "Most sure"]]),
    el("button", { "data-do": "rename" }, "Rename"),
    el("button", { "data-do": "merge", disabled: model.state.classes.length < 2 }, "Merge"),
  ];
}

function pager(shown) {
  const { offset, total } = model.page;
  const turn = (command, label, text, disabled) => el("button", { "data-do": command, "aria-label": label, title: label, disabled }, text);
  return shown < total && el("div.pager", {},
    turn("previousPage", "Previous page", "←", offset === 0),
    turn("nextPage", "Next page", "→", offset + shown >= total));
}

function drawEmpty(words) {
  const { view, page, state } = model;
  if (page.waiting) {
    fill($("empty"), el("div.mark", {}, el("span.spinner")), el("h2", {}, "Learning from your answers"));
    return;
  }
  const working = WORK.includes(view.queue);
  const skipped = working && state.counts.skipped;
  const onward = page.hasFilled ? view.queue : WORK.find((queue) => queue !== view.queue && state.counts[queue]);
  let [heading, text] = words.empty;
  if (page.hasFilled) {
    [heading, text] = ["There is more to see", "This queue has filled since you opened it."];
  } else if (!state.hasModel && ["suspects", "unknown"].includes(view.queue)) {
    [heading, text] = ["There is no model yet", "This queue fills once two classes have a label."];
  } else if (skipped) {
    [heading, text] = ["Nothing more here", "Images that you skipped are set aside until you ask for them."];
  }
  const choices = el("div.choices", {},
    working && onward && el("a.button.primary", { href: addressOf({ queue: onward }) }, page.hasFilled ? "Show it" : `Go to ${QUEUES[onward].title}`),
    working && !onward && state.unsaved && el("button.primary", { "data-do": "save" }, "Save the model and report"),
    skipped && el("button", { "data-do": "unskip" }, `Bring back ${number(skipped)} skipped`));
  const mark = working && state.hasModel ? "check" : view.queue === "class" ? "next" : view.queue;
  fill($("empty"), el("div.mark", {}, icon(mark)), el("h2", {}, heading), el("p", {}, text), choices);
}

/** The images that moving on sets aside. */
export function leftOver() {
  if (!WORK.includes(model.view.queue) || model.page.undone) return [];
  const undecided = (tile) => (tile.proposal ? !tile.ticked : !tile.answered && !tile.kept);
  return tilesOf().filter((tile) => !tile.done && !tile.pending && undecided(tile));
}

export function drawBar() {
  const tiles = tilesOf();
  const chosen = selected();
  const ticked = tiles.filter((tile) => isOpen(tile) && tile.ticked).length;
  const skipping = leftOver().length;
  $("accept").hidden = chosen.length > 0 || !(WORK.includes(model.view.queue) ? tiles.length : ticked);
  $("accept").firstChild.textContent = ticked ? `Accept ${ticked}` : "Next batch";
  $("accept").classList.toggle("primary", ticked > 0 || !skipping);
  $("outcome").textContent = skipping && !chosen.length ? `${skipping} will be skipped` : "";
  $("space-does").textContent = tiles.some(isOpen) ? "untick" : "select";
  $("digits").hidden = model.keyed.length < 2;
  $("last-digit").textContent = keyOf(model.keyed.at(-1));
  $("legend").hidden = chosen.length > 0 || !tiles.length;
  $("selection").hidden = !chosen.length;
  const give = (label) => el("button", { onclick: () => commands.give(label) }, dot(label), clipped(label), key(keyOf(label)));
  fill($("selection"), chosen.length > 0 && [
    el("b", {}, `${chosen.length} selected`),
    el("button.primary", { "data-do": "choose" }, model.keyed.length ? "Choose class" : "Name their class", key("C")),
    el("button", { "data-do": "drop" }, "Drop", key("D")),
    el("button", { "data-do": "skip" }, "Skip", key("S")),
    el("div.shortlist", {}, model.keyed.map(give)),
    el("button.quiet", { "data-do": "clear" }, "Clear", key("Esc")),
  ]);
}
