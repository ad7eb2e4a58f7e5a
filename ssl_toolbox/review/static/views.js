// All that surrounds the grid: its heading, its tools, the bar below, the empty page and the table of annotators.

import { $, counted, el, icon, key, name, number, patch } from "./dom.js";
import { classNumbers, keyed, keyOf, nameOf } from "./labels.js";
import { mapTools } from "./map.js";
import { isTicked, isWork, leftOver, model, proposalOf, selected, tilesOf, unseen, WORK } from "./model.js";
import { HINTS, PARTS, VIEWS } from "./words.js";

export const addressOf = (view) => `#${new URLSearchParams(view)}`;
export const viewAt = (address) => Object.fromEntries(new URLSearchParams(address.slice(1)));

export function drawFrame() {
  const { view, page } = model;
  const tiles = tilesOf();
  const words = { ...VIEWS[view.queue], ...ownWords(view, tiles) };
  const isEmpty = !tiles.length && (page.waiting || !["map", "annotators"].includes(view.queue));
  patch($("title"), words.title, tiles.length > 0 && !page.undone && el("span.count", {}, extent(tiles.length)));
  $("hint").textContent = page.undone ? HINTS.undone : isEmpty ? "" : words.hint + (model.state.multiLabel && tiles.length ? HINTS.toggles : "");
  patch($("tools"), toolsOf(view), tiles.length > 0 && unskipping(), !isWork() && pager(tiles.length));
  $("atlas").hidden = view.queue !== "map" || isEmpty;
  $("scroller").hidden = $("bar").hidden = !$("atlas").hidden;
  $("empty").hidden = !isEmpty;
  patch($("empty"), isEmpty && emptyPage(words));
  patch($("annotators"), view.queue === "annotators" && annotatorTable(model.state.annotators));
}

function ownWords(view, tiles) {
  const { errorsLeft, annotators } = model.state;
  switch (view.queue) {
    case "class": {
      const [, hint, empty] = PARTS[view.part];
      return { title: nameOf([Number(view.number)]), hint, empty: [empty, "The tabs above show its other images."] };
    }
    case "search":
      return { title: ["Found by “", name(view.text), "”"] };
    case "annotator": {
      const { votes, accuracy } = annotators.find((each) => each.name === view.text) ?? {};
      const record = accuracy ? `About ${accuracy[0].toFixed(0)}% of ${counted(votes, "vote")} are right. ` : "";
      return { title: name(view.text), hint: record + VIEWS.annotator.hint };
    }
    case "suspects":
      if (tiles.some((tile) => tile.suspect)) return {};
      return { hint: `${model.page.skipped ? HINTS.skipped : HINTS.noSuspects} ${HINTS.unflagged} ${errorsLeft}`, empty: [VIEWS.suspects.empty[0], errorsLeft] };
    case "next":
      return tiles.some((tile) => tile.byNames) ? { hint: HINTS.byNames } : tiles.some((tile) => tile.suggested) ? {} : { hint: HINTS.first };
  }
}

function extent(shown) {
  const { view, page } = model;
  if (["duplicates", "leaks"].includes(view.queue)) return `${page.groups.length} of ${counted(page.total, "group")}`;
  if (shown >= page.total) return counted(shown, "image");
  return `${isWork() ? shown : `${number(page.offset + 1)}–${number(page.offset + shown)}`} of ${number(page.total)}`;
}

function toolsOf(view) {
  const segments = (field, label, choices) =>
    el("div.segments", { role: "group", "aria-label": label }, choices.map(([value, text]) =>
      el("a.button", { href: addressOf({ ...view, [field]: value }), "aria-current": view[field] === value && "true" }, text)));
  if (view.queue === "map") return !model.page.waiting && mapTools();
  if (view.queue === "lasso") return el("a.button", { href: addressOf({ queue: "map" }) }, "Back to the map");
  if (view.queue === "annotator") return segments("part", "Which votes", [["differing", "Against the label"], ["all", "All votes"]]);
  const { classes } = model.state;
  return view.queue === "class" && [
    segments("part", "Which images", Object.entries(PARTS).map(([part, [text]]) => [part, text])),
    segments("order", "Order", [["doubtful", "Least sure"], ["sure", "Most sure"]]),
    el("button", { "data-do": "rename" }, "Rename"),
    classes.find((each) => each.number === Number(view.number))?.unused
      ? el("button", { "data-do": "remove" }, "Delete")
      : el("button", { "data-do": "merge", disabled: classes.length < 2 }, "Merge"),
  ];
}

function unskipping() {
  const { queue } = model.view;
  const count = queue === "skipped" ? model.state.counts.skipped : (model.page.skipped || !tilesOf().length) && model.state.skipped[queue];
  return count > 0 && el("button", { "data-do": "unskip" }, `Bring back ${number(count)} skipped`);
}

function pager(shown) {
  const { offset, total } = model.page;
  const turn = (command, label, text, disabled) => el("button", { "data-do": command, "aria-label": label, title: label, disabled }, text);
  return shown < total && el("div.pager", {}, turn("previousPage", "Previous page", "←", offset === 0), turn("nextPage", "Next page", "→", offset + shown >= total));
}

function emptyPage(words) {
  const { view, page, state } = model;
  if (page.waiting) {
    const isMap = ["map", "lasso"].includes(view.queue);
    const text = isMap ? ["Laying out the map", "This happens once, and takes up to a minute. You can go on in any queue meanwhile."] : ["Learning from your answers"];
    return [el("div.mark", {}, el("span.spinner")), el("h2", {}, text[0]), el("p", {}, text[1])];
  }
  // An empty queue that fills only says so: a key meant for the empty page must not accept a grid.
  const hasFilled = state.counts[view.queue] > 0;
  const skipped = state.skipped[view.queue];
  const onward = hasFilled ? view.queue : [state.verdict.queue, ...WORK].find((queue) => queue !== view.queue && state.counts[queue]);
  let [heading, text] = words.empty;
  if (hasFilled) [heading, text] = ["There is more to see", "This queue has filled since you opened it."];
  else if (skipped) [heading, text] = [`You skipped ${counted(skipped, "image")} here`, "There are no others. Skipped images are set aside until you bring them back."];
  else if (!state.hasModel && ["suspects", "unknown"].includes(view.queue)) [heading, text] = ["There is no model yet", "This queue fills once two classes have a label."];
  const choices = el("div.choices", {},
    (isWork() || hasFilled) && onward && el("a.button.primary", { href: addressOf({ queue: onward }) }, hasFilled ? "Show it" : `Go to ${VIEWS[onward].title}`),
    isWork() && !onward && state.unsaved && el("button.primary", { "data-do": "save" }, "Save the model and report"),
    unskipping());
  const mark = skipped ? "skipped" : isWork() && state.hasModel ? "check" : Object.hasOwn(state.counts, view.queue) ? view.queue : "search";
  return [el("div.mark", {}, icon(mark)), el("h2", {}, heading), el("p", {}, text), choices];
}

function annotatorTable(annotators) {
  const row = ({ name: who, votes, accuracy, mistakes = [] }) => {
    const bar = el("span.range", {}, el("i"));
    ["value", "low", "high"].forEach((part, position) => bar.style.setProperty(`--${part}`, `${accuracy?.[position].toFixed(1)}%`));
    return el("tr", {},
      el("td", {}, el("a", { href: addressOf({ queue: "annotator", text: who, part: "differing" }) }, name(who))),
      el("td.count", {}, votes && number(votes)),
      el("td", {}, accuracy && el("div.accuracy", { title: `Likely ${accuracy[1].toFixed(0)} to ${accuracy[2].toFixed(0)}%` }, `${accuracy[0].toFixed(0)}%`, bar)),
      el("td", {}, mistakes.map(([truth, vote, times]) => el("div", {}, name(truth), " as ", name(vote), el("span.count", {}, `\u00a0(${times})`)))));
  };
  return el("table", {}, el("tr", {}, ["Annotator", "Votes", "Accuracy", "Typical mistakes"].map((text) => el("th", {}, text))), annotators.map(row));
}

export function drawBar() {
  const [tiles, chosen] = [tilesOf(), selected()];
  const [ticked, skipping, waiting] = [tiles.filter(isTicked).length, leftOver().length, unseen().length];
  const isSelecting = chosen.length > 0 || model.selecting;
  const withKeys = classNumbers().filter(keyOf);
  $("accept").hidden = isSelecting || !(isWork() ? tiles.length : ticked || waiting);
  $("accept").firstChild.textContent = ticked ? `${tiles.some((tile) => proposalOf(tile) === "drop") ? "Drop" : "Accept"} ${ticked}` : waiting ? "Show the rest" : "Next batch";
  $("accept").classList.toggle("primary", ticked > 0 || !skipping);
  $("outcome").textContent = isSelecting ? "" : waiting && ticked ? `${waiting} not seen yet` : skipping ? `${skipping} will be skipped` : "";
  $("space-does").textContent = tiles.some(proposalOf) ? "tick" : "select";
  patch($("digits"), withKeys.length > 1 && [key(keyOf(withKeys[0])), "–", key(keyOf(withKeys.at(-1))), model.state.multiLabel ? " toggle" : " class"]);
  $("legend").hidden = $("selecting").hidden = isSelecting || !tiles.length;
  $("selection").hidden = !isSelecting;
  const button = (spec, command, ...content) => el(spec, { "data-do": command, disabled: !chosen.length }, content);
  patch($("selection"), isSelecting && [
    el("b", {}, `${chosen.length} selected`),
    button("button.primary", "choose", classNumbers().length ? "Choose class" : "Name their class", key("C")),
    button("button", "drop", "Drop", key("D")),
    isWork() && button("button", "skip", "Skip", key("S")),
    el("div.shortlist", {}, withKeys.map((each) => el("button", { "data-do": "giveClass", "data-number": each, disabled: !chosen.length }, keyed(each)))),
    el("button.quiet", { "data-do": "clear" }, "Clear", key("Esc")),
  ]);
}
