// What the page shows, kept current. Drawing asks for data with `watch`; whatever the last drawing
// asked for is fetched again on a timer, and sooner when an event says that it changed.

import { get } from "./api.js";

const TICK_MS = 200;
const resources = new Map();
let draw = () => {};
let drawing = 0;
let scheduled = false;

export function start(drawPage) {
  draw = drawPage;
  redraw();
  setInterval(() => document.hidden || resources.forEach(refreshIfDue), TICK_MS);
  setInterval(redraw, 1000); // Durations tick.
}

export function redraw() {
  if (scheduled) return;
  scheduled = true;
  requestAnimationFrame(() => {
    scheduled = false;
    drawing += 1;
    draw();
    for (const [url, resource] of resources) if (resource.drawing < drawing) resources.delete(url);
  });
}

/** The latest { data, error } of a URL. `load` receives the URL and the data so far. */
export function watch(url, seconds, load = get) {
  if (!resources.has(url)) resources.set(url, { url, stale: true, ended: 0, took: 0 });
  const resource = Object.assign(resources.get(url), { seconds, load, drawing });
  if (!resource.ended) refreshIfDue(resource);
  return resource;
}

export function invalidate(applies = () => true) {
  for (const [url, resource] of resources) resource.stale ||= applies(url);
}

async function refreshIfDue(resource) {
  // What is slow to answer is asked less often, so that watching never starves the agents.
  const pause = resource.stale
    ? resource.took
    : Math.max(resource.seconds * 1000, resource.took * 5);
  const began = performance.now();
  if (resource.loading || began < resource.ended + pause) return;
  Object.assign(resource, { loading: true, stale: false });
  try {
    resource.data = await resource.load(resource.url, resource.data);
    resource.error = undefined;
  } catch (error) {
    resource.error = error;
    if (error.http) resource.data = undefined;
  }
  const ended = performance.now();
  Object.assign(resource, { loading: false, ended, took: ended - began });
  redraw();
}

export const overview = () => watch("/overview", 3);
export const runs = () => watch("/runs?limit=100", 3);
export const snapshots = () => watch("/snapshots", 15);
export const conflicts = () => watch("/conflicts", 6);
export const token = () => watch("/token", 60);
export const may = (scope) => token().data?.scopes.includes(scope) ?? false;
