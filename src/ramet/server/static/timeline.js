// A map's items as bars on a time axis.

import { h } from "./dom.js";
import { statusOf, titleOf } from "./items.js";
import { now } from "./live.js";
import { count, duration, empty, tone } from "./parts.js";

// Up to this many items get a labelled row each. More share rows, as they shared workers.
const LABELLED_ROWS = 16;
const LONGEST_GAP_MS = 2000;
const TICKS = [0, 0.25, 0.5, 0.75, 1];
const ARROWS = { ArrowRight: 1, ArrowDown: 1, ArrowLeft: -1, ArrowUp: -1 };

export function timeline(run, items, selectedId, select) {
  const started = items.filter((item) => item.started_at && item.status !== "pending");
  const spans = withoutGaps(started.map((item) => span(run, item)));
  if (!spans.length) return empty("No item has started yet.");
  const first = spans.reduce((time, it) => Math.min(time, it.start), Infinity);
  const length = Math.max(1, spans.reduce((time, it) => Math.max(time, it.end), 0) - first);
  const tabStop = spans.find((it) => it.item.id === selectedId) ?? spans[0];

  function bar(it) {
    const { item, start, end } = it;
    const label = `${titleOf(item)}: ${statusOf(item)}, ${duration(end - start)}`;
    return h("button.bar", {
      key: item.id,
      class: tone(item.status),
      style: `left: ${(100 * (start - first)) / length}%; width: ${(100 * (end - start)) / length}%`,
      title: label,
      tabindex: it === tabStop ? 0 : -1,
      "aria-label": label,
      "aria-pressed": String(item.id === selectedId),
      onclick: () => select(item),
    });
  }

  function labelled(it) {
    const { item } = it;
    return h(
      "div.lane",
      { key: item.id },
      h("span.label", { title: titleOf(item) }, h("bdi", titleOf(item))),
      h("div.track", bar(it)),
    );
  }

  const round = (time) => (length < 8000 ? time : Math.round(time / 1000) * 1000);
  const few = items.length <= LABELLED_ROWS;
  const rows = few
    ? spans.map(labelled)
    : pack(spans).map((lane) => h("div.lane", h("div.track", lane.map(bar))));
  const ticks = h(
    "div.ticks",
    TICKS.map((tick) => h("span", duration(round(tick * length)))),
  );
  const waiting = items.length - spans.length;
  return h(
    "div.timeline",
    { class: few ? "labelled" : "packed", onkeydown: moveFocus },
    rows,
    h("div.lane", { key: "axis", "aria-hidden": "true" }, few && h("span"), ticks),
    waiting > 0 && h("p.muted", `${count(waiting, "item")} not started`),
  );
}

function span(run, item) {
  const start = Date.parse(item.started_at);
  const open = run.status === "running" && tone(item.status) === "busy";
  const end = open
    ? now()
    : Date.parse(item.finished_at ?? run.finished_at ?? item.started_at);
  return { item, start, end: Math.max(start, end) };
}

/** Close up the times in which no item ran, such as those before a resume. */
function withoutGaps(spans) {
  let [idle, reached] = [0, null];
  for (const it of [...spans].sort((a, b) => a.start - b.start)) {
    if (reached && it.start - reached > LONGEST_GAP_MS) idle += it.start - reached;
    reached = Math.max(reached, it.end);
    Object.assign(it, { start: it.start - idle, end: it.end - idle });
  }
  return spans;
}

function pack(spans) {
  const lanes = [];
  for (const it of [...spans].sort((a, b) => a.start - b.start)) {
    const free = lanes.find((lane) => lane.at(-1).end <= it.start);
    if (free) free.push(it);
    else lanes.push([it]);
  }
  return lanes;
}

function moveFocus(event) {
  if (!(event.key in ARROWS)) return;
  event.preventDefault();
  const bars = [...event.currentTarget.querySelectorAll(".bar")];
  bars[bars.indexOf(event.target) + ARROWS[event.key]]?.focus();
}
