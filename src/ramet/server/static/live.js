// What the page shows, kept current. Drawing asks for data with `watch`. Whatever the last drawing
// asked for is fetched again when an event concerns it, or when its `version` changes.
//
// Editing a file sends no event, and nor does a kill. So some data also has a timer, which slows
// down for as long as the answer stays the same.

import { get } from "./api.js";

const SLOWEST_SECONDS = 60;
/** An idle overview waits this many times as long as it took: 1% of a core, for 8 scans at once. */
const IDLE_OVERVIEW_FACTOR = 800;
const resources = new Map();
let draw = () => {};
let drawing = 0;
let scheduled = false;
let clockTimer;
let ticking = false;

/** `lost` is the time since which the server has not answered. */
export const link = { lost: null };

export function start(drawPage) {
  draw = drawPage;
  redraw();
}

export function redraw() {
  if (scheduled) return;
  scheduled = true;
  // A hidden tab gets no frames, and still has its title to keep current.
  (document.hidden ? setTimeout : requestAnimationFrame)(() => {
    scheduled = ticking = false;
    drawing += 1;
    draw();
    for (const [url, resource] of resources) {
      if (resource.drawing === drawing) continue;
      clearTimeout(resource.timer);
      resources.delete(url);
    }
    clearTimeout(clockTimer);
    if (!document.hidden) clockTimer = setTimeout(redraw, ticking ? 1000 : 30_000);
  });
}

/** The time, for something that counts up. It stands still while the data is stale. */
export function now() {
  ticking ||= !link.lost;
  return link.lost ?? Date.now();
}

/**
 * The latest { data, error, at } of a URL. `seconds` sets a timer, which `steady` keeps from
 * slowing down. The same answer keeps the same `data`, so views can be cached by it.
 */
export function watch(url, { seconds, steady, version } = {}) {
  const resource = resources.get(url) ?? { url, stale: true, ended: -Infinity, took: 0, same: 0 };
  const stale = resource.stale || resource.version !== version;
  const changed = stale || resource.seconds !== seconds || resource.steady !== steady;
  resources.set(url, Object.assign(resource, { seconds, steady, version, stale, drawing }));
  if (changed) schedule(resource);
  return resource;
}

export function invalidate(applies = () => true) {
  for (const [url, resource] of resources) {
    if (applies(url)) schedule(Object.assign(resource, { stale: true, same: 0 }));
  }
}

function schedule(resource) {
  clearTimeout(resource.timer);
  if (resource.loading || resources.get(resource.url) !== resource) return;
  const { stale, seconds, steady, took, same, ended, url } = resource;
  if (!stale && !seconds) return;
  if (document.hidden && ended > 0 && !inTitle(url)) return;
  const wait = steady && !document.hidden ? seconds : Math.min(seconds * 2 ** same, SLOWEST_SECONDS);
  // What is slow to answer is asked less often, so that watching never starves the agents.
  const idleFactor = url === "/overview" ? IDLE_OVERVIEW_FACTOR : 100;
  const pause = stale
    ? Math.max(150, took * 2)
    : Math.max(wait * 1000, took * (steady || !same ? 5 : idleFactor));
  resource.timer = setTimeout(refresh, ended + pause - performance.now(), resource);
}

const inTitle = (url) => url === "/overview" || url.startsWith("/runs?");

async function refresh(resource) {
  const began = performance.now();
  const wasStale = resource.stale;
  Object.assign(resource, { loading: true, stale: false, catchingUp: wasStale });
  try {
    const text = await get(resource.url);
    if (text === resource.text) resource.same += 1;
    else Object.assign(resource, { text, data: JSON.parse(text), same: 0, at: Date.now() });
    resource.error = undefined;
  } catch (error) {
    Object.assign(resource, { error, same: resource.same + 1 });
    if (error.code) resource.data = resource.text = undefined;
  }
  const ended = performance.now();
  Object.assign(resource, { loading: false, catchingUp: false, ended, took: ended - began });
  schedule(resource);
  if (wasStale || !resource.same || resource.error || resource.failed) redraw();
  resource.failed = Boolean(resource.error);
}

/** Whether something has happened that its data may not show yet. */
export const isBehind = (resource) => resource.stale || resource.catchingUp;
export const midTurn = (agent) => ["starting", "working", "waiting"].includes(agent?.state);
export const isBusy = (operation) => Boolean(operation) && !operation.outcome;

export function overview() {
  const known = resources.get("/overview")?.data?.worktrees ?? [];
  const steady = known.some((it) => it.agent?.state === "working" || isBusy(it.operation));
  return watch("/overview", { seconds: 3, steady });
}

export function runs() {
  const going = resources.get("/runs?limit=100")?.data?.some((it) => it.status === "running");
  return watch("/runs?limit=100", { seconds: going ? 3 : 30 });
}

export const trees = () => overview().data?.worktrees ?? [];
export const runOf = (tree) => runs().data?.find((it) => it.id === tree.run && it.worktree_name === tree.name);
/** Until a map ends, what it has collected is not in its worktree. */
export const isCollecting = (run) => run?.items.total > 0 && !["reduce", "merge"].includes(run.phase);
export function isMapping(tree) {
  const run = runOf(tree);
  return isCollecting(run) && (run.status === "running" || !tree.status?.ahead);
}
/** Changes whenever the worktree's diff may have. */
export const versionOf = (tree) => JSON.stringify([tree.id, tree.head, tree.target, tree.status]);
export const snapshots = () => watch("/snapshots");
export const token = () => watch("/token");
export const may = (scope) => token().data?.scopes.includes(scope) ?? false;

export function comparisons() {
  const { data, error } = overview();
  return data ? watch("/comparisons", { version: trees().map(versionOf).join() }) : { error };
}
