// Requests, and what to say when the server is slow or has gone.

import { $ } from "./dom.js";
import { commands, model } from "./model.js";

const FORBIDDEN = 403;
const SLOW = 1500, SILENT = 6000; // milliseconds

export class Refused extends Error {}
export class Unreachable extends Error {}

/** How many actions are under way, and how many requests are overdue. */
export const traffic = { actions: 0, overdue: 0 };
export const tab = (sessionStorage.tab ??= crypto.randomUUID());
export const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
export const get = (path, query = {}) => request(`api/${path}?${new URLSearchParams(query)}`);
let last = Promise.resolve();

export function post(path, body = {}) {
  const headers = { "Content-Type": "application/json" };
  return request(`api/${path}`, { method: "POST", headers, body: JSON.stringify({ tab, ...body }) });
}

/** Actions go one at a time and in order. It is async so that a refusal reaches the page's handler, though `last` catches it. */
export async function inTurn(action) {
  traffic.actions++;
  commands.draw();
  const result = last.then(action).finally(() => (traffic.actions--, commands.draw()));
  last = result.catch(() => {});
  return result;
}

export const allWritten = () => last;

/** It is never given up or repeated, as a server that wakes may still carry it out. */
async function request(address, options) {
  let isOverdue = 0;
  const timers = [
    setTimeout(() => ((traffic.overdue += isOverdue = 1), commands.draw()), SLOW),
    setTimeout(() => explain(false), SILENT),
  ];
  const response = await fetch(address, options).catch(() => null);
  const content = await response?.json().catch(() => null);
  timers.forEach(clearTimeout);
  traffic.overdue -= isOverdue;
  if (!response || response.status === FORBIDDEN) {
    explain(Boolean(response));
    throw new Unreachable();
  }
  $("offline").close();
  $("unconfirmed").hidden = true;
  if (response.ok && content) return content;
  throw new Refused(content?.error ?? `the server failed (${response.status}). Its terminal says why.`);
}

function explain(restarted) {
  const run = model.state?.run ?? "RUN";
  $("offline-title").textContent = restarted ? "The review was started again" : "The review server is not answering";
  $("command").textContent = `ssl-toolbox review ${/^[\w./-]+$/.test(run) ? run : `'${run.replaceAll("'", "'\\''")}'`}`;
  $("stopped").hidden = restarted;
  $("restarted").hidden = !restarted;
  if (traffic.actions) $("unconfirmed").hidden = false;
  if (!$("offline").open) $("offline").showModal();
}
