// Opening a view, and keeping the server's summary fresh.

import { $ } from "./dom.js";
import { drawGrid, focusGrid } from "./grid.js";
import { assignKeys, classNames, model, tilesOf } from "./model.js";
import { get, pause, Refused, tab } from "./server.js";
import { drawSidebar } from "./sidebar.js";
import { tell, warn } from "./toast.js";
import { drawViewer } from "./viewer.js";
import { addressOf, drawBar, drawFrame, QUEUES, WORK } from "./views.js";

let latestPage = 0; // a reply that a later request has overtaken is ignored
let latestState = 0;
let timer;

export const isLoading = () => $("grid").ariaBusy === "true";

/** The view in the address, or else the first queue with work in it. */
export function openAddress() {
  const asked = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  if (asked.queue === "class" && classNames().includes(asked.text)) {
    return open({ part: model.state.counts.labelled ? "given" : "predicted", order: "doubtful", ...asked }, { orElse: !asked.part });
  }
  if (Object.hasOwn(QUEUES, asked.queue) || (asked.queue === "search" && asked.text)) return open(asked);
  return open({ queue: WORK.find((queue) => model.state.counts[queue]) ?? "suspects" });
}

/** With `orElse`, a class opens on the first of its parts that has images. */
export async function open(view, { offset = 0, orElse = false } = {}) {
  const request = ++latestPage;
  $("grid").ariaBusy = "true";
  try {
    let page = await get("page", { ...view, offset });
    for (const part of orElse ? ["predicted", "answered"] : []) {
      if (!page.total) page = await get("page", (view = { ...view, part }));
    }
    while (page.waiting && request === latestPage) {
      if (!model.page.waiting) show(view, { groups: [], waiting: true });
      await pause(300);
      page = await get("page", view);
    }
    await refresh();
    if (request === latestPage) show(view, page);
  } finally {
    if (request === latestPage) $("grid").ariaBusy = "false";
  }
}

export function show(view, page) {
  Object.assign(model, { view, page });
  history.replaceState(null, "", addressOf(view));
  if (view.queue !== "search" && document.activeElement !== $("search")) $("search").value = "";
  assignKeys(true);
  drawFrame();
  drawGrid();
  drawSidebar();
  drawViewer();
  if (!document.activeElement.closest("#search, #tools")) focusGrid();
}

export async function refresh() {
  const request = ++latestState;
  const state = await get("state", { tab });
  if (request !== latestState) return;
  const before = model.state;
  model.state = state;
  assignKeys(false);
  drawSidebar();
  if (model.view && before.classes.length !== state.classes.length) drawBar();
  if (before && state.saves > before.saves) tell(state.hasModel ? "The model and the report are saved." : "The report is saved. A model takes two classes.");
  for (const [job, problem] of Object.entries(state.problems)) {
    const failure = { save: "The model was not saved", refit: "The model could not learn from the last answers", files: "A review file was not read" }[job];
    if (problem !== before?.problems[job]) warn(`${failure}: ${problem} Your answers are kept.`);
  }
  if (state.learning || state.saving) poll(300);
}

/** Keeps asking while the server is away, so that the page carries on when a tunnel comes back. */
export function poll(delay) {
  clearTimeout(timer);
  timer = setTimeout(async () => {
    poll(2000);
    await refresh().catch((error) => error instanceof Refused && warn(error.message));
    const { view, state } = model;
    if (!state || $("offline").open || isLoading()) return;
    if (!view) return openAddress();
    // An empty queue that fills only says so: a key meant for the empty page must not accept a grid.
    const hasFilled = WORK.includes(view.queue) && !tilesOf().length && state.counts[view.queue] > 0;
    if (hasFilled && !model.page.hasFilled) show(view, { ...model.page, hasFilled });
  }, delay);
}
