// Output as a terminal would show it. It follows its end until you scroll up, and then stays put.

import { path } from "./api.js";
import { h } from "./dom.js";
import { titleOf } from "./items.js";
import { redraw, watch } from "./live.js";
import { card, empty, loaded, spans } from "./parts.js";

const FIRST_BYTES = 64 << 10;
const MOST_BYTES = 1 << 20;
/** By key: the lines on show, their view, and whether the reader has scrolled away from the end. */
const screens = new Map();
const wantedBytes = new Map();

/** `extent` says how far back the lines go. When it grows, they replace even a held view. */
export function terminal(key, label, lines, { above, extent } = {}) {
  const screen = screens.get(key) ?? {};
  screens.set(key, screen);
  if (screen.lines !== lines && (!screen.held || screen.extent !== extent)) {
    const rows = lines.map((line) => h("div", spans(line)));
    const props = { tabindex: 0, "aria-label": label, "data-screen": key, onscroll };
    screen.keepDistance = screen.held && screen.distance;
    Object.assign(screen, { lines, extent, view: h("pre.log", props, above, rows) });
  }

  function onscroll({ target }) {
    screen.distance = target.scrollHeight - target.scrollTop;
    const held = screen.distance > target.clientHeight + 24;
    if (held !== Boolean(screen.held)) hold(held);
  }

  function hold(held) {
    screen.held = held;
    redraw();
  }

  const follow = h("button.follow", { onclick: () => hold(false) }, "Jump to the end");
  return h("div.terminal", { key }, screen.view, screen.held && follow);
}

/** Call after drawing. */
export function keepLogsAtEnd() {
  const nodes = new Map();
  for (const node of document.querySelectorAll("[data-screen]")) nodes.set(node.dataset.screen, node);
  for (const [key, screen] of screens) {
    const node = nodes.get(key);
    if (!node) screens.delete(key);
    else if (screen.keepDistance) node.scrollTop = node.scrollHeight - screen.keepDistance;
    else if (!screen.held && screen.atEnd !== screen.view) node.scrollTop = node.scrollHeight;
    screen.keepDistance = false;
    screen.atEnd = !screen.held && screen.view;
  }
}

/** The logs of one item, or without one, those of the run itself. `choice` is a log's name. */
export function logCard(run, item, choice, choose) {
  const seconds = run.status === "running" && !run.question ? 1 : undefined;
  const listing = watch(path`/runs/${run.id}/logs`, { seconds, steady: true, version: run.status });
  const attempts = run.attempts.filter((it) => it.item === item?.id);
  const gates = [item?.gate_log, ...attempts.map((it) => it.gate_log)];
  const belongs = ({ name }) =>
    item ? name.startsWith(`${item.id}/`) || gates.includes(name) : !name.includes("/");
  const logs = (listing.data ?? []).filter(belongs);
  const log = logs.find((it) => it.name === choice) ?? likeliest(run, item, logs);
  if (!log) return card("Log", null, loaded(listing, () => empty("Nothing is logged here yet.")));

  const names = logs.map((it) => it.name).sort((a, b) => a.localeCompare(b, "en", { numeric: true }));
  const title = (name) => (name === item?.gate_log ? "The gate's output" : name);
  const picker = h(
    "select",
    { "aria-label": "Which log", onchange: (event) => choose(event.target.value) },
    names.map((it) => h("option", { key: it, value: it, selected: it === log.name }, title(it))),
  );
  return card("Log", [h("code.subject", item && titleOf(item)), picker], logView(run, log));
}

function logView(run, { name, size }) {
  const key = `${run.id}/${name}`;
  const bytes = wantedBytes.get(key) ?? FIRST_BYTES;
  const screen = screens.get(key);
  const url = path`/runs/${run.id}/screen/${name}?last=${bytes}`;
  const resource = watch(url, { version: screen?.held ? "held" : size });
  if (!resource.data) {
    return screen ? terminal(key, name, screen.lines, screen) : loaded(resource);
  }
  function showEarlier() {
    wantedBytes.set(key, bytes * 4);
    redraw();
  }
  const earlier =
    bytes < MOST_BYTES
      ? h("button.link", { onclick: showEarlier }, "Show earlier output")
      : h("div.dim", `For the start, run: ramet runs logs ${run.id}`);
  return terminal(key, name, resource.data.lines, {
    above: resource.data.cut && earlier,
    extent: bytes,
  });
}

function likeliest(run, item, logs) {
  const named = (name) => logs.find((it) => it.name === name);
  // An agent's raw transcript lies beside its step's log, and shows only when it is chosen.
  const newest = logs.findLast(({ name }) => name !== "run.log" && name.endsWith(".log"));
  if (item) return named(item.gate_log) ?? newest;
  return (run.items.total ? undefined : newest) ?? named("run.log");
}
