// Binds keys and buttons to commands, and starts the page.

import * as answering from "./answering.js";
import * as classes from "./classes.js";
import { $ } from "./dom.js";
import { focusGrid, move, select, selectGroup, toggle } from "./grid.js";
import { classOfKey, DROP } from "./labels.js";
import { mapCommands, panMap, zoomMap } from "./map.js";
import { commands, model, selected } from "./model.js";
import { draw, open, openAddress, poll, refresh, turnPage } from "./navigation.js";
import { ask } from "./picker.js";
import { allWritten, inTurn, post, Refused, traffic, Unreachable } from "./server.js";
import { listedViews } from "./sidebar.js";
import { dismiss, sentence, warn } from "./toast.js";
import { isViewing, openViewer, pan, step, swapHeat, zoomBy } from "./viewer.js";
import { addressOf, drawBar } from "./views.js";

const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const ANYWHERE = {
  Enter: "accept", a: "alternative", c: "choose", d: "drop", s: "skip", u: "undo", Backspace: "takeBack", m: "similar", "?": "help",
  "+": "zoomIn", "=": "zoomIn", "-": "zoomOut",
};
const IN_GRID = {
  ...ANYWHERE, " ": "toggle", x: "select", g: "selectGroup", v: "view", n: "create", "/": "search", Escape: "clear",
  "[": "previousQueue", "]": "nextQueue", ",": "previousPage", ".": "nextPage",
};
const IN_VIEWER = { ...ANYWHERE, v: "close", h: "heat" };
const WITH_CONTROL = { s: "save", z: "undo" };
const REPEATABLE = ["left", "right", "zoomIn", "zoomOut", "previousPage", "nextPage", "heat"];
const PAN = 80; // pixels

const openDialog = () => ["offline", "question", "help", "picker", "viewer"].map($).find((dialog) => dialog.open);
const zoom = (factor) => (isViewing() ? zoomBy : zoomMap)(factor);

function turnQueue(by) {
  const queues = listedViews();
  location.hash = addressOf({ queue: queues.at((queues.indexOf(model.view.queue) + by) % queues.length) });
}

// A button's command gets the button's data attributes.
Object.assign(commands, mapCommands, {
  draw,
  drawBar,
  accept: answering.accept,
  receive: answering.receive,
  giveClass: ({ number }) => answering.giveClass(Number(number)),
  alternative: () => answering.giveAlternative(),
  choose: (tiles) => answering.choose(Array.isArray(tiles) ? tiles : undefined),
  chooseOne: () => answering.choose([model.current]),
  drop: () => answering.give(DROP),
  skip: () => answering.skip(),
  takeBack: () => answering.takeBack(),
  takeBackOne: () => answering.takeBack([model.current]),
  undo: answering.undo,
  similar: () => model.current && (location.hash = addressOf({ queue: "similar", number: model.current.id })),
  toggle: () => model.current && toggle(model.current),
  select: () => model.current && select([model.current]),
  selecting: () => ((model.selecting = true), draw()),
  selectGroup: () => selectGroup(),
  clear: () => ((model.selecting = false), select(selected(), false), dismiss(), focusGrid()),
  create: classes.create,
  rename: () => classes.rename(),
  merge: () => classes.merge(),
  remove: () => classes.remove(),
  previousQueue: () => turnQueue(-1),
  nextQueue: () => turnQueue(1),
  previousPage: () => turnPage(-1),
  nextPage: () => turnPage(1),
  search: () => $("search").select(),
  unskip: () => inTurn(() => post("unskip", { queue: model.view.queue }).then(() => open(model.view))),
  save: () => inTurn(async () => {
    await post("save");
    delete model.state.problems.save; // so that the same failure is told again
    await refresh();
  }),
  view: openViewer,
  heat: swapHeat,
  left: () => step(-1),
  right: () => step(1),
  zoomIn: () => zoom(1.5),
  zoomOut: () => zoom(1 / 1.5),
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
    if (model.view.queue === "map") return () => panMap(-PAN * across, -PAN * down);
    if (!isViewing()) return () => move(across, down, event.shiftKey);
    return event.shiftKey ? () => pan(-PAN * across, -PAN * down) : () => step(across + down);
  }
  if (classOfKey(pressed) !== undefined) return () => answering.giveClass(classOfKey(pressed));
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

// A clicked button does not take the focus, or Enter would fire it again.
addEventListener("mousedown", (event) => event.target.closest("button, a") && event.preventDefault());

// The second click of a double click would land on whatever the first has put there.
addEventListener("click", (event) => {
  if (event.detail < 2 || event.target.matches("input") || REPEATABLE.includes(event.target.closest("[data-do]")?.dataset.do)) return;
  event.preventDefault();
  event.stopPropagation();
}, true);

addEventListener("click", (event) => {
  const button = event.target.closest("[data-do]");
  const link = event.target.closest("a[href^='#']");
  if ((button || link) && event.detail && document.activeElement.closest("#search, #tools, #top, #side, #bar")) focusGrid();
  if (button && model.view) commands[button.dataset.do](button.dataset);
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
  draw();
  clearTimeout(searching);
  searching = setTimeout(search, 250);
});
$("search").addEventListener("keydown", (event) => {
  if (event.key === "Enter" && $("search").value) search().then(focusGrid);
  else if (event.key === "Escape" && !$("search").value) focusGrid();
});

$("offline").addEventListener("cancel", (event) => event.preventDefault());
$("question").addEventListener("close", () => openDialog() || document.activeElement !== document.body || focusGrid());
addEventListener("hashchange", () => ($("viewer").close(), allWritten().then(openAddress)));
addEventListener("beforeunload", (event) => traffic.actions && event.preventDefault());
addEventListener("unhandledrejection", (event) => {
  if (event.reason instanceof Refused) warn(sentence(event.reason.message));
  if (event.reason instanceof Refused || event.reason instanceof Unreachable) event.preventDefault();
});
poll(0);
