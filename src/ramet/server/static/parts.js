// Small pieces that several views share.

import { path } from "./api.js";
import { h } from "./dom.js";
import { inPageWords } from "./hints.js";
import { now, runOf } from "./live.js";

const TONES = {
  busy: "running landing working starting",
  good: "completed landed collected merged done passed ok chosen synced current undone",
  warn: "partial paused interrupted uncommitted conflict locked missing waiting blocked protected",
  bad: "failed rejected skipped",
};

export const tone = (status) =>
  Object.keys(TONES).find((it) => TONES[it].split(" ").includes(status)) ?? "idle";
export const pill = (status, text = status) => h("span.pill", { class: tone(status) }, text);
export const dot = (status) => h("span.dot", { class: tone(status), "aria-hidden": "true" });
export const count = (number, noun) =>
  `${number.toLocaleString()} ${noun}${number === 1 ? "" : "s"}`;
export const runLink = (id) => path`#/runs/${id}`;
export const worktreeLink = (id) => path`#/worktrees/${id}`;
/** A run's worktree is known by the run's name, since its own is only an id. */
export const nameOf = (tree) => runOf(tree)?.name ?? tree.name;
export const tokensOf = (usage) => usage.input_tokens + usage.output_tokens;

export function money(dollars, exact = false) {
  return dollars == null ? "–" : `$${dollars.toFixed(exact || (dollars && dollars < 0.1) ? 4 : 2)}`;
}

export function compact(number) {
  return number.toLocaleString("en", { notation: "compact", maximumFractionDigits: 1 });
}

export function duration(milliseconds) {
  const seconds = Math.max(0, milliseconds / 1000);
  if (seconds < 10) return `${Number(seconds.toFixed(1))}s`;
  if (seconds < 60) return `${Math.floor(seconds)}s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)}m ${Math.floor(seconds % 60)}s`;
  return `${Math.floor(seconds / 3600)}h ${Math.floor((seconds % 3600) / 60)}m`;
}

export function ago(time) {
  const minutes = Math.floor((Date.now() - new Date(time)) / 60000);
  if (minutes < 1) return "just now";
  if (minutes < 60) return `${minutes}m ago`;
  return minutes < 1440 ? `${Math.floor(minutes / 60)}h ago` : `${Math.floor(minutes / 1440)}d ago`;
}

export function card(title, aside, ...body) {
  const head = h("header", h("h2", title), h("div.aside", aside));
  return h("section.card", { key: title, "aria-label": title }, head, body);
}

export function tiles(entries) {
  return h(
    "dl.tiles",
    entries.map(([label, value, note]) =>
      h("div", h("dt", label), h("dd", value, h("small", note))),
    ),
  );
}

const FIGURES = ["Time", "Tokens", "Cost"];

/** Each row is a key and its cells. On a narrow screen, a row's cells wrap like words. */
export function table(columns, rows, footer = []) {
  const kind = (index) => FIGURES.includes(columns[index]) && "figure";
  const heading = (column, index) => h("th", { scope: "col", class: kind(index) }, column);
  const cell = (content, index) => h("td", { class: kind(index) }, content);
  const row = ([key, ...cells]) => h("tr", { key }, cells.map(cell));
  const parts = [h("thead", h("tr", columns.map(heading))), h("tbody", rows.map(row))];
  return h("div.scroll", h("table.rows", parts, h("tfoot", footer.map(row))));
}

/** A choice of one among a few: `options` are pairs of a value and its label. */
export function segments(label, options, current, choose) {
  const option = ([value, text]) =>
    h("button", { "aria-pressed": String(value === current), onclick: () => choose(value) }, text);
  return h("div.segments", { role: "group", "aria-label": label }, options.map(option));
}

/** A path that may break after each slash, with its last part stressed. */
export function pathLabel(text) {
  const parts = text.split(/(?<=\/)/);
  const folders = parts.slice(0, -1).map((part) => [part, h("wbr")]);
  return h("span.path", h("span.folders", folders), parts.at(-1));
}

export const spans = (line) => line.map(([text, style]) => h("span", { class: style }, text));

export const empty = (...text) => h("p.empty", text);

export function problem({ message, hint, files }) {
  return h(
    "div.problem",
    { role: "alert" },
    h("p", message),
    fileList(files),
    hint ? h("p.muted", inPageWords(hint)) : null,
  );
}

export function fileList(files = []) {
  const shown = files.slice(0, 20).map((file) => h("li", h("code", file)));
  const more = files.length > 20 && h("li.muted", `and ${files.length - 20} more`);
  return files.length > 0 && h("ul", shown, more);
}

/** The view of a resource's data, or why there is none. */
export function loaded({ data, error }, view) {
  if (data !== undefined) return view(data);
  return error ? problem(error) : empty("Loading…");
}

export function lineCounts({ insertions, deletions, files }) {
  if (!insertions && !deletions) return h("span.counts.muted", files ? count(files, "file") : "no changes");
  const [plus, minus] = [insertions, deletions].map((it) => it.toLocaleString("en"));
  return h("span.counts", h("span.plus", `+${plus}`), " ", h("span.minus", `−${minus}`));
}

export function progress({ total, successful, failed, running }) {
  const done = successful + failed;
  const part = (kind, number) => h(`span.${kind}`, { style: `width: ${(100 * number) / total}%` });
  return h(
    "span.progress",
    { role: "img", "aria-label": `${done} of ${total} items done, ${failed} failed` },
    [part("good", successful), part("bad", failed), part("busy", running)],
  );
}

/** A run that waits for an answer is recorded as running. */
export const stateOf = (run) => (run.question ? "waiting" : run.status);

/** `fetchedAt` is when the server measured it. */
export function activeTime(run, fetchedAt) {
  const since = stateOf(run) === "running" ? Math.max(0, now() - fetchedAt) : 0;
  return duration(run.active_seconds * 1000 + since);
}

export function worktreeBadges(tree) {
  const { status, check, operation } = tree;
  const busy = operation && !operation.outcome;
  const failed = operation?.outcome?.ok === false && operation.kind !== "check";
  return [
    tree.prunable && pill("missing"),
    tree.locked && pill("locked"),
    status?.dirty && pill("idle", "uncommitted"),
    status?.merged && pill("merged"),
    status?.conflicts.length > 0 && pill("conflict"),
    status?.operation ? pill("paused", `${status.operation} in progress`) : null,
    busy ? pill("running", `${operation.kind} running`) : null,
    failed && pill("failed", `${operation.kind} failed`),
    check && !busy ? pill(check.state, `check: ${check.state}`) : null,
  ];
}
