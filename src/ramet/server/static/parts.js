// Small pieces that several views share.

import { path } from "./api.js";
import { h } from "./dom.js";

const TONES = {
  busy: ["running", "landing"],
  good: ["completed", "landed", "merged"],
  warn: ["partial", "paused", "interrupted", "uncommitted", "conflict", "locked", "missing"],
  bad: ["failed", "rejected", "skipped"],
};

export const tone = (status) =>
  Object.keys(TONES).find((it) => TONES[it].includes(status)) ?? "idle";
export const pill = (status, text = status) => h("span.pill", { class: tone(status) }, text);
export const dot = (status) => h("span.dot", { class: tone(status), "aria-hidden": "true" });
export const count = (number, noun) =>
  `${number.toLocaleString()} ${noun}${number === 1 ? "" : "s"}`;
export const runLink = (id) => path`#/runs/${id}`;
export const worktreeLink = (id) => path`#/worktrees/${id}`;
export const tokensOf = (usage) => usage.input_tokens + usage.output_tokens;

export function money(dollars) {
  return dollars == null ? "–" : `$${dollars.toFixed(dollars && dollars < 0.1 ? 4 : 2)}`;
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

export function table(columns, rows) {
  const head = h(
    "tr",
    columns.map((column) => h("th", { scope: "col" }, column)),
  );
  const body = rows.map(([key, ...cells]) =>
    h(
      "tr",
      { key },
      cells.map((cell) => h("td", cell)),
    ),
  );
  return h("div.scroll", h("table.rows", h("thead", head), h("tbody", body)));
}

export const empty = (...text) => h("p.empty", text);

export function problem({ message, hint, files, log }) {
  return h(
    "div.problem",
    { role: "alert" },
    h("p", message),
    files?.length > 0 &&
      h(
        "ul",
        files.slice(0, 20).map((file) => h("li", h("code", file))),
      ),
    log ? h("pre", { tabindex: 0 }, log) : null,
    hint ? h("p.muted", hint) : null,
  );
}

/** The view of a resource's data, or why there is none. */
export function loaded({ data, error }, view) {
  if (data !== undefined) return view(data);
  return error ? problem(error) : empty("Loading…");
}

export function lineCounts({ insertions, deletions }) {
  if (!insertions && !deletions) return h("span.muted", "no changes");
  return h("span.counts", h("span.plus", `+${insertions}`), " ", h("span.minus", `−${deletions}`));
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

/** How conflicts name a worktree: by its id where several share its name. */
export function distinctName(tree, trees) {
  return trees.some((it) => it.name === tree.name && it.id !== tree.id) ? tree.id : tree.name;
}

export function elapsed(run) {
  const end = run.status === "running" ? Date.now() : Date.parse(run.finished_at);
  return end ? duration(end - Date.parse(run.created_at)) : "–";
}

export function worktreeBadges(tree) {
  return [
    tree.prunable && pill("missing"),
    tree.locked && pill("locked"),
    tree.status?.dirty && pill("uncommitted"),
    tree.status?.merged && pill("merged"),
    tree.status?.operation ? pill("paused", `${tree.status.operation} in progress`) : null,
  ];
}
