// The top bar and the sidebar, which follow the server's summary.

import { $, counted, el, icon, key, number, patch, plain } from "./dom.js";
import { chip, folded, keyOf, textOf } from "./labels.js";
import { model } from "./model.js";
import { traffic } from "./server.js";
import { addressOf } from "./views.js";
import { VIEWS } from "./words.js";

const listed = new Set(["suspects", "next", "unknown", "answers", "skipped", "dropped"]); // and any that has had work

export function drawSidebar() {
  const { state } = model;
  const run = plain(state.run.split(/[\\/]/).findLast(Boolean) ?? "");
  $("run").textContent = run;
  document.title = `Review · ${run}`;
  $("undo").disabled = state.undo === null && !traffic.actions;
  $("save").textContent = state.saving ? "Saving…" : "Save model";
  $("save").classList.toggle("due", state.unsaved && !state.saving);
  drawActivity(state);
  drawStanding(state);
  drawLinks(state);
}

function drawActivity({ saving, learning, unsaved, saves, finetunes, hasModel }) {
  const busy = [
    [traffic.overdue, "Waiting for the server"],
    [traffic.actions, "Writing"],
    [saving, finetunes ? "Fine-tuning, which takes long" : "Saving the model"],
    [learning, "Learning"],
  ].find(([holds]) => holds)?.[1];
  const text = busy ?? (unsaved ? "Answers are on disk" : !saves ? "" : hasModel ? "Model and report saved" : "Report saved, no model yet");
  patch($("activity"), text && [busy ? el("i.spinner") : icon("check"), el("span", {}, text)]).title = text;
}

function drawStanding({ estimate, counts, verdict, trend, notices }) {
  $("estimate").textContent = estimate ? `${estimate.value.toFixed(1)}%` : "–";
  $("interval").textContent = estimate ? `likely ${estimate.low.toFixed(0)} to ${estimate.high.toFixed(0)}%` : "needs more labels";
  $("progress").value = counts.labelled / (counts.images || 1);
  $("labelled").textContent = `${number(counts.labelled)} of ${counted(counts.images, "image")} labelled`;
  $("verdict").className = verdict.kind;
  const isElsewhere = verdict.queue && verdict.kind !== "early" && verdict.queue !== model.view.queue;
  patch($("verdict"), isElsewhere ? el("a", { href: addressOf({ queue: verdict.queue }) }, el("b", {}, verdict.headline, "\u00a0→")) : el("b", {}, verdict.headline), el("p", {}, verdict.grounds));
  $("notes").hidden = !notices.length;
  $("notes").textContent = counted(notices.length, "note");
  $("trend").toggleAttribute("hidden", trend.length < 2);
  if (trend.length < 2) return;
  const values = trend.map(([, value]) => value);
  const middle = (Math.max(...values) + Math.min(...values)) / 2;
  const range = Math.max(5, Math.max(...values) - Math.min(...values)); // or noise would look like a trend
  const [first, last] = [trend[0][0], trend.at(-1)[0]];
  const points = trend.map(([count, value]) => [2 + (84 * (count - first)) / (last - first), 18 - (30 * (value - middle)) / range]);
  $("trend").firstChild.setAttribute("points", points.join(" "));
  $("trend").lastChild.setAttribute("cx", points.at(-1)[0]);
  $("trend").lastChild.setAttribute("cy", points.at(-1)[1]);
}

export const listedViews = () => Object.keys(VIEWS).filter((queue) => listed.has(queue));

function drawLinks({ classes, counts, annotators }) {
  const { view } = model;
  const link = (target, isCurrent, content, label) => el("a", { href: addressOf(target), "aria-current": isCurrent && "page", "data-label": label }, content);
  const count = (size) => el("span.count", {}, size);
  for (const queue in VIEWS) if (counts[queue] || (queue === "annotators" && annotators.length)) listed.add(queue);
  patch($("queues"), listedViews().map((queue) =>
    link({ queue }, queue === view.queue, [icon(queue), el("span.clip", {}, VIEWS[queue].title), count(counts[queue] && number(counts[queue]))])));
  $("to-map").ariaCurrent = view.queue === "map" ? "page" : null;

  const wanted = folded($("search").value);
  const matching = classes.filter((each) => folded(textOf([each.number])).includes(wanted));
  patch($("classes"), !classes.length && el("p", {}, "None yet."), (matching.length ? matching : classes).map((each) =>
    link({ queue: "class", number: each.number }, view.queue === "class" && Number(view.number) === each.number,
      [chip([each.number]), count(number(each.count)), key(keyOf(each.number))], `[${each.number}]`)));
}
