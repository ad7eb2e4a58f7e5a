// Opening a view, and following the server's log.

import { $ } from "./dom.js";
import { buildGrid, drawGrid, focusGrid } from "./grid.js";
import { classNumbers, today } from "./labels.js";
import { drawMap, loadMap } from "./map.js";
import { isWork, model, tilesOf, WORK } from "./model.js";
import { get, pause, Refused, tab } from "./server.js";
import { drawSidebar } from "./sidebar.js";
import { sentence, tell, warn } from "./toast.js";
import { drawViewer } from "./viewer.js";
import { addressOf, drawBar, drawFrame, viewAt } from "./views.js";
import { VIEWS } from "./words.js";

const WITHOUT_GRID = { map: loadMap, annotators: () => ({ groups: [] }) };
let latestPage = 0; // a reply that a later request has overtaken is ignored
let timer;

export const isLoading = () => $("grid").ariaBusy === "true";
const firstWithWork = () => ({ queue: WORK.find((queue) => model.state.counts[queue]) ?? "suspects" });

/** Whatever has changed. It is cheap, so everything calls it. */
export function draw() {
  if (!model.view) return;
  for (const part of [drawSidebar, drawFrame, drawGrid, drawBar, drawViewer, drawMap]) part();
}

/** The view in the address, or else the first queue with work in it. */
export function openAddress() {
  const asked = viewAt(location.hash);
  if (asked.queue === "class") return open({ part: "given", order: "doubtful", ...asked }, { orElse: !asked.part });
  return open(Object.hasOwn(VIEWS, asked.queue) ? asked : firstWithWork()).catch((error) => {
    if (model.view || !(error instanceof Refused)) throw error;
    warn(sentence(error.message));
    return open(firstWithWork());
  });
}

/** With `orElse`, a class opens on the first of its parts that has images. */
export async function open(view, { orElse = false, ...position } = {}) {
  const request = ++latestPage;
  const load = () => WITHOUT_GRID[view.queue]?.() ?? get("page", { ...view, ...position });
  $("grid").ariaBusy = "true";
  try {
    if (view.queue === "class") {
      await refresh();
      const [number] = today([Number(view.number)]);
      view = classNumbers().includes(number) ? { ...view, number } : firstWithWork();
    }
    let page = await load();
    for (const part of orElse && view.queue === "class" ? ["predicted", "answered"] : []) {
      if (!page.total) page = await load((view = { ...view, part }));
    }
    while (page.waiting && request === latestPage) {
      if (!model.page.waiting || model.view !== view) await show(view, { groups: [], waiting: true }, request);
      await pause(300);
      page = await load();
    }
    await show(view, page, request);
  } finally {
    if (request === latestPage) $("grid").ariaBusy = "false";
  }
}

export function turnPage(by) {
  const { offset, size, total } = model.page;
  if (isWork() || offset === undefined) return;
  if (by < 0) return open(model.view, { offset: Math.max(0, offset - size) });
  return total && open(model.view, { offset, past: tilesOf().map((tile) => tile.id).join(" ") });
}

export async function show(view, page, request) {
  if (!request) [request, $("grid").ariaBusy] = [++latestPage, "false"];
  await refresh(page);
  if (request !== latestPage) return;
  for (const group of page.groups) for (const tile of group.tiles) tile.group = group;
  const id = crypto.randomUUID().slice(0, 8);
  Object.assign(model, { view, page: Object.assign(page, { id, skipped: model.state.skipped[view.queue] }), selecting: false });
  history.replaceState(null, "", addressOf(view));
  if (view.queue !== "search" && document.activeElement !== $("search")) $("search").value = "";
  buildGrid(draw);
  if (!document.activeElement.closest("#search, #tools")) focusGrid();
}

/** Reads the summary, and the status of each image in sight or about to be. */
export async function refresh(coming) {
  const ids = [...tilesOf(), ...(coming ? tilesOf(coming) : [])].map((tile) => tile.id);
  const state = await get("state", { tab, ids: ids.join(" ") });
  const before = model.state;
  for (const status of state.statuses) {
    if (!(model.statuses.get(status.id)?.stamp > state.stamp)) model.statuses.set(status.id, { ...status, stamp: state.stamp });
  }
  if (!(before?.stamp > state.stamp)) {
    model.state = state;
    if (before && state.saves > before.saves) tell(state.hasModel ? "The model and the report are saved." : "The report is saved. A model takes two classes.");
    for (const [job, problem] of Object.entries(state.problems)) {
      const failure = { save: "The model was not saved", refit: "The model could not learn from the last answers", files: "A review file was not read" }[job];
      if (problem !== before?.problems[job]) warn(`${failure}: ${problem} Your answers are kept.`);
    }
  }
  draw();
  if (state.learning || state.saving) poll(300);
}

/** Shows what other tabs do. It keeps asking while the server is away, so the page carries on when a tunnel comes back. */
export function poll(delay) {
  clearTimeout(timer);
  const own = (timer = setTimeout(async () => {
    await refresh().catch((error) => error instanceof Refused && warn(sentence(error.message)));
    if (timer === own) poll(2000);
    if (model.state && !model.view && !isLoading() && !$("offline").open) openAddress();
  }, delay));
}
