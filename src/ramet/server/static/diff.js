// Changes, file by file, beside a list of all the files.

import { h } from "./dom.js";
import { redraw, watch } from "./live.js";
import { card, count, empty, lineCounts, loaded, pathLabel, spans } from "./parts.js";

const FILES_AT_ONCE = 200;
const MARKS = { added: "A", deleted: "D", renamed: "R", modified: "M" };
/** By URL: what the reader has opened, closed and searched for. */
const readers = new Map();
/** A line's row is built once, so that a redraw skips it. */
const rows = new WeakMap();

/** `url` ends in its query. With `review`, lines can be commented on. */
export function diffCard({ title = "Changes", url, version, aside, nothing, review }) {
  const reader = readers.get(url) ?? { opened: new Map(), search: "", most: FILES_AT_ONCE };
  readers.set(url, Object.assign(reader, { url, review }));
  const resource = watch(url, { version });
  const body =
    resource.error?.http === 404
      ? empty(resource.error.message)
      : loaded(resource, ({ files }) => (files.length ? filesView(files, reader) : empty(nothing)));
  return card(title, aside, body);
}

function filesView(files, reader) {
  const update = (changes) => Object.assign(reader, changes) && redraw();
  const found = files.filter((it) => it.path.toLowerCase().includes(reader.search.toLowerCase()));
  const shown = found.slice(0, reader.most);
  const sum = (name) => files.reduce((total, file) => total + file[name], 0);
  const total = { insertions: sum("insertions"), deletions: sum("deletions") };
  const search = h("input", {
    type: "search",
    placeholder: "Find a file",
    "aria-label": "Find a file",
    text: reader.search,
    oninput: (event) => update({ search: event.target.value }),
  });
  const more =
    found.length > shown.length &&
    h("button.link.rest", { onclick: () => update({ most: reader.most * 5 }) }, [
      `Show more of the other ${count(found.length - shown.length, "file")}`,
    ]);
  const list = h(
    "aside.file-list",
    h("p", count(files.length, "file"), total.insertions + total.deletions > 0 && lineCounts(total)),
    (files.length > 8 || reader.search !== "") && search,
    h("ul", shown.map((file, index) => listEntry(file, index, reader))),
  );
  const views = shown.length ? shown.map((it) => fileView(it, reader)) : empty("No file matches.");
  return h("div.changes", list, h("div.files", views, more));
}

function listEntry(file, index, reader) {
  function onclick(event) {
    reader.opened.set(file.path, true);
    const view = event.target.closest(".changes").querySelectorAll(".file")[index];
    view.scrollIntoView();
    view.querySelector("summary").focus({ preventScroll: true });
    redraw();
  }
  const drafts = reader.review?.countIn(file);
  return h(
    "li",
    { key: file.path },
    h(
      "button",
      { onclick, title: file.path },
      h("span.mark", { class: file.status }, MARKS[file.status]),
      pathLabel(file.path),
      drafts > 0 && h("span.badge", drafts),
    ),
  );
}

function fileView(file, reader) {
  const open = reader.opened.get(file.path) ?? Boolean(file.body);
  function ontoggle(event) {
    if (event.target.open === open) return;
    reader.opened.set(file.path, event.target.open);
    redraw();
  }
  const summary = h(
    "summary",
    h("code", pathLabel(file.path)),
    notes(file).map((note) => h("span.pill.idle", note)),
    file.insertions + file.deletions > 0 && lineCounts(file),
  );
  return h("details.file", { key: file.path, open, ontoggle }, summary, open && body(file, reader));
}

function notes({ status, old_path, old_mode, mode, binary, size, body }) {
  return [
    { added: "new", deleted: "deleted", renamed: `renamed from ${old_path}` }[status],
    status === "modified" && old_mode !== mode && `mode ${mode}`,
    binary && "binary",
    status === "added" && size === 0 && "empty",
    (binary || !body) && bytes(size),
  ].filter(Boolean);
}

function bytes(size) {
  if (size < 1024) return `${size} B`;
  return size < 1 << 20 ? `${Math.round(size / 1024)} KiB` : `${(size / 2 ** 20).toFixed(1)} MiB`;
}

function body(file, reader) {
  if (file.body) return linesView(file, file.body, reader);
  const url = `${reader.url}&path=${encodeURIComponent(file.path)}`;
  const resource = watch(url, { version: file.old_blob + file.blob });
  return loaded(resource, ({ files }) => linesView(file, files[0].body, reader));
}

function linesView(file, { lines, truncated }, reader) {
  const { review } = reader;
  const comments = review?.place(file, lines);
  const tabStop = lines.find((line) => line.new || line.old);
  const views = lines.map((line) => {
    if (!rows.has(line)) rows.set(line, row(file, line, reader, line === tabStop));
    const thread = comments?.get(line);
    return h("div", rows.get(line), thread && h("div.thread", thread));
  });
  return [
    h("div.diff", { class: review?.allowed && "reviewable", onkeydown: moveFocus }, views),
    truncated && empty("This file's change is cut here. The counts above cover all of it."),
  ];
}

/** Tab stops once in each file, and the arrow keys move through its lines. */
function moveFocus(event) {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (!step || !event.target.matches(".add")) return;
  event.preventDefault();
  const buttons = [...event.currentTarget.closest(".files").querySelectorAll(".add")];
  buttons[buttons.indexOf(event.target) + step]?.focus();
}

/** Controls and changes of direction would make code read otherwise than it runs. */
function revealed([text, style]) {
  const parts = text.split(/([\0-\x08\x0b-\x1f\u200b\u202a-\u202e\u2066-\u2069])/);
  const code = (it) => `U+${it.charCodeAt(0).toString(16).toUpperCase().padStart(4, "0")}`;
  return parts.map((it, index) => (index % 2 ? [code(it), "hidden"] : [it, style]));
}

function row(file, line, reader, isTabStop) {
  const number = line.new ?? line.old;
  const label = `Comment on ${file.path}:${number}${line.new ? "" : ", removed"}`;
  const onclick = () => reader.review.begin(file, line);
  const add = { "aria-label": label, tabindex: isTabStop ? 0 : -1, onclick };
  return h(
    "div.line",
    { class: line.kind },
    h("span.number", line.old),
    h("span.number", line.new),
    reader.review && number && h("button.add", add, "+"),
    h("span.code", spans(line.spans.flatMap(revealed))),
  );
}
