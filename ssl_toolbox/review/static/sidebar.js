// The top bar and the sidebar, which follow the server's summary. Elements are kept, so that the focus is too.

import { $, clipped, counted, el, fill, icon, key, number, plain } from "./dom.js";
import { receiving } from "./grid.js";
import { dot, keyOf, model } from "./model.js";
import { addressOf, QUEUES } from "./views.js";

let drawnClasses, drawnActivity;

export function drawSidebar() {
  const { state } = model;
  const run = plain(state.run.split(/[\\/]/).findLast(Boolean) ?? "");
  $("run").textContent = run;
  document.title = `Review · ${run}`;
  $("undo").disabled = !state.canUndo;
  $("save").textContent = state.saving ? "Saving…" : "Save model";
  $("save").classList.toggle("due", state.unsaved && !state.saving);
  drawActivity(state);
  drawStanding(state);
  drawLinks(state);
}

function drawActivity({ saving, learning, unsaved, saves, finetunes }) {
  const resting = unsaved ? "Answers are on disk" : saves ? "Model and report saved" : "";
  const text = saving ? (finetunes ? "Fine-tuning, which takes long" : "Saving the model") : learning ? "Learning" : resting;
  if (text === drawnActivity) return;
  drawnActivity = text;
  fill($("activity"), text && [saving || learning ? el("i.spinner") : icon("check"), el("span", {}, text)]).title = text;
}

function drawStanding({ estimate, counts, verdict, trend, notices }) {
  $("estimate").textContent = estimate ? `${estimate.value.toFixed(1)}%` : "–";
  $("interval").textContent = estimate ? `likely ${estimate.low.toFixed(0)} to ${estimate.high.toFixed(0)}%` : "needs more labels";
  $("progress").value = counts.labelled / (counts.images || 1);
  $("labelled").textContent = `${number(counts.labelled)} of ${counted(counts.images, "image")} labelled`;
  $("verdict").className = verdict.kind;
  $("verdict").firstChild.textContent = verdict.headline;
  $("verdict").lastChild.textContent = verdict.grounds;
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

function drawLinks({ classes, counts }) {
  const { view } = model;
  if (!$("queues").firstChild) {
    fill($("queues"), Object.entries(QUEUES).map(([queue, { title }]) =>
      el("a", { href: addressOf({ queue }) }, icon(queue), el("span.clip", {}, title), el("span.count"))));
  }
  Object.keys(QUEUES).forEach((queue, n) => update($("queues").children[n], counts[queue] || "", queue === view?.queue));

  const wanted = $("search").value.trim().toLowerCase();
  const matching = classes.filter((each) => each.name.toLowerCase().includes(wanted));
  const shown = matching.length ? matching : classes;
  const signature = JSON.stringify([shown.map((each) => each.name), model.keyed]);
  if (signature !== drawnClasses) {
    drawnClasses = signature;
    fill($("classes"), shown.length ? shown.map((each) => classLink(each, classes.indexOf(each))) : el("p", {}, "None yet."));
  }
  shown.forEach((each, n) => update($("classes").children[n], each.count, view?.queue === "class" && view.text === each.name));
}

function classLink({ name }, position) {
  const href = addressOf({ queue: "class", text: name });
  return receiving(el("a", { href }, dot(name, position), clipped(name), el("span.count"), key(keyOf(name))), name);
}

function update(link, count, isCurrent) {
  link.querySelector(".count").textContent = number(count);
  link.ariaCurrent = isCurrent ? "page" : null;
}
