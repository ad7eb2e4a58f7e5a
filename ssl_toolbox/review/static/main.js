// Binds keys and buttons to commands, and starts the page.

import * as answering from "./answering.js";
import * as classes from "./classes.js";
import { $ } from "./dom.js";
import { focusGrid, move, select, selectGroup, toggle } from "./grid.js";
import { classOfKey, commands, DROP, model, selected, tilesOf } from "./model.js";
import { open, openAddress, poll, refresh } from "./navigation.js";
import { ask } from "./picker.js";
import { post, Refused, Unreachable } from "./server.js";
import { drawSidebar } from "./sidebar.js";
import { dismiss, sentence, warn } from "./toast.js";
import { isViewing, openViewer, pan, step, zoomBy } from "./viewer.js";
import { QUEUES, WORK } from "./views.js";

const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const ANYWHERE = { Enter: "accept", a: "alternative", c: "choose", d: "drop", s: "skip", u: "undo", Backspace: "takeBack", "?": "help" };
const IN_GRID = {
  ...ANYWHERE, " ": "toggle", x: "select", g: "selectGroup", v: "view", n: "create", "/": "search", Escape: "clear",
  "[": "previousQueue", "]": "nextQueue", ",": "previousPage", ".": "nextPage",
};
const IN_VIEWER = { ...ANYWHERE, v: "close", "+": "zoomIn", "=": "zoomIn", "-": "zoomOut" };
const WITH_CONTROL = { s: "save", z: "undo" };
const PAN = 80; // pixels

const openDialog = () => ["offline", "question", "help", "picker", "viewer"].map($).find((dialog) => dialog.open);
const isBrowsing = () => !WORK.includes(model.view.queue) && !model.page.undone;

function turnQueue(by) {
  const queues = Object.keys(QUEUES);
  return open({ queue: queues.at((queues.indexOf(model.view.queue) + by) % queues.length) });
}

Object.assign(commands, {
  accept: answering.accept,
  give: answering.give,
  alternative: answering.giveAlternative,
  choose: answering.choose,
  drop: () => answering.give(DROP),
  skip: answering.skip,
  takeBack: answering.takeBack,
  undo: answering.undo,
  toggle: () => model.current && toggle(model.current),
  select: () => model.current && select([model.current]),
  selectGroup,
  clear: () => (select(selected(), false), dismiss(), focusGrid()),
  create: classes.create,
  rename: classes.rename,
  merge: classes.merge,
  go: open,
  previousQueue: () => turnQueue(-1),
  nextQueue: () => turnQueue(1),
  previousPage: () => isBrowsing() && open(model.view, { offset: Math.max(0, model.page.offset - model.page.size) }),
  nextPage: () => isBrowsing() && model.page.offset + tilesOf().length < model.page.total && open(model.view, { offset: answering.offsetAfter() }),
  search: () => $("search").select(),
  unskip: () => answering.inTurn(() => post("unskip")).then(() => open(model.view)),
  save: async () => {
    await answering.inTurn(() => post("save"));
    delete model.state.problems.save; // so that the same failure is told again
    focusGrid();
    await refresh();
  },
  view: openViewer,
  left: () => step(-1),
  right: () => step(1),
  zoomIn: () => zoomBy(1.5),
  zoomOut: () => zoomBy(1 / 1.5),
  close: () => openDialog().close(),
  help: () => $("help").showModal(),
  notes: () => ask({ title: "Notes on the model", text: model.state.notices, verb: "Close" }),
});

function commandFor(event) {
  const pressed = event.key.length === 1 ? event.key.toLowerCase() : event.key;
  const isAltGraph = event.getModifierState("AltGraph"); // some layouts need it for brackets
  const typing = event.target instanceof HTMLInputElement;
  if ((event.ctrlKey || event.metaKey) && !isAltGraph) return (!typing || pressed === "s") && commands[WITH_CONTROL[pressed]];
  if (typing || (event.altKey && !isAltGraph && pressed in ARROWS)) return null;
  if (["Enter", " "].includes(pressed) && event.target.closest("a, button")) return null;
  if (pressed in ARROWS) {
    const [across, down] = ARROWS[pressed];
    if (!isViewing()) return () => move(across, down, event.shiftKey);
    return event.shiftKey ? () => pan(-PAN * across, -PAN * down) : () => step(across + down);
  }
  if (/^\d$/.test(pressed)) return classOfKey(pressed) && (() => commands.give(classOfKey(pressed)));
  return commands[(isViewing() ? IN_VIEWER : IN_GRID)[pressed]];
}

addEventListener("keydown", (event) => {
  if (!model.view || ![undefined, $("viewer")].includes(openDialog())) return;
  // A key that is held down must not accept grids that nobody has seen.
  if (event.repeat && event.key === "Enter") return event.preventDefault();
  const command = commandFor(event);
  if (!command) return;
  event.preventDefault();
  if (!event.repeat || event.key in ARROWS) command();
});

addEventListener("click", (event) => {
  const command = event.target.closest("[data-do]")?.dataset.do;
  const link = event.target.closest("a[href^='#']");
  const isSecondClick = command === "accept" && event.detail > 1; // nor must a double click
  if (command && model.view && !isSecondClick) commands[command]();
  if (link && link.hash === location.hash) openAddress();
  if (["picker", "viewer"].includes(event.target.id)) event.target.close(); // the backdrop
});

let searching;
const search = () => {
  clearTimeout(searching);
  const text = $("search").value.trim();
  if (text) return open({ queue: "search", text });
  history.replaceState(null, "", "#");
  return openAddress();
};
$("search").addEventListener("input", () => {
  drawSidebar();
  clearTimeout(searching);
  searching = setTimeout(search, 250);
});
$("search").addEventListener("keydown", (event) => {
  if (event.key === "Enter" && $("search").value) search().then(focusGrid);
  else if (event.key === "Escape" && !$("search").value) focusGrid();
});

$("offline").addEventListener("cancel", (event) => event.preventDefault());
$("question").addEventListener("close", () => openDialog() || document.activeElement !== document.body || focusGrid());
addEventListener("hashchange", openAddress);
addEventListener("beforeunload", (event) => answering.hasPending() && event.preventDefault());
addEventListener("unhandledrejection", (event) => {
  if (event.reason instanceof Refused) warn(sentence(event.reason.message));
  if (event.reason instanceof Refused || event.reason instanceof Unreachable) event.preventDefault();
});
poll(0);
