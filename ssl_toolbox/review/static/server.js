// Requests, and what to say when the server has gone.

import { $ } from "./dom.js";
import { model } from "./model.js";

const FORBIDDEN = 403;

export class Refused extends Error {}
export class Unreachable extends Error {}

export const tab = (sessionStorage.tab ??= crypto.randomUUID());
export const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
export const get = (path, query = {}) => request(`api/${path}?${new URLSearchParams(query)}`);

export function post(path, body = {}) {
  const headers = { "Content-Type": "application/json" };
  return request(`api/${path}`, { method: "POST", headers, body: JSON.stringify({ tab, ...body }) });
}

async function request(address, options) {
  const response = await send(address, options);
  const content = await response.json().catch(() => null);
  if (response.ok && content) return content;
  throw new Refused(content?.error ?? `the server failed (${response.status}). Its terminal says why.`);
}

async function send(address, options) {
  const response = await fetch(address, options).catch(() => null);
  if (response && response.status !== FORBIDDEN) {
    $("offline").close();
    $("unconfirmed").hidden = true;
    return response;
  }
  const run = model.state?.run ?? "RUN";
  $("offline-title").textContent = response ? "The review was started again" : "The review server is not answering";
  $("command").textContent = `ssl-toolbox review ${/^[\w./-]+$/.test(run) ? run : `'${run.replaceAll("'", "'\\''")}'`}`;
  $("stopped").hidden = Boolean(response);
  $("restarted").hidden = !response;
  if (options) $("unconfirmed").hidden = false;
  if (!$("offline").open) $("offline").showModal();
  throw new Unreachable();
}
