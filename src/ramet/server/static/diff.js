// A worktree's patch, file by file.

import { path } from "./api.js";
import { h } from "./dom.js";
import { redraw, watch } from "./live.js";
import { card, count, empty, lineCounts, loaded } from "./parts.js";

// Files start closed once the page holds this many lines.
const OPEN_LINES = 3000;
const MOST_LINES_A_FILE = 10000;
const MOST_FILES = 500;
const ESCAPES = { a: 7, b: 8, t: 9, n: 10, v: 11, f: 12, r: 13, '"': 34, "\\": 92 };

let shown = { id: null, text: null, view: null };
const opened = new Map();

export function diffCard(tree) {
  const body = loaded(watch(path`/worktrees/${tree.id}/diff`, 4), ({ diff, truncated }) => {
    if (shown.id !== tree.id) opened.clear();
    if (shown.id !== tree.id || shown.text !== diff) {
      shown = { id: tree.id, text: diff, view: filesView(parse(diff), truncated) };
    }
    return shown.view;
  });
  return card("Changes", tree.target && `against ${tree.target}, uncommitted work included`, body);
}

function filesView(files, truncated) {
  if (!files.length) return empty("Nothing differs yet.");
  let lines = 0;
  const views = files.slice(0, MOST_FILES).map((file) => {
    const fits = lines + file.lines.length <= OPEN_LINES;
    if (fits) lines += file.lines.length;
    return fileView(file, opened.get(file.name) ?? fits);
  });
  const cut = truncated || files.length > MOST_FILES;
  return h("div", views, cut && empty("The rest is too long for this page. See: ramet diff"));
}

function fileView(file, open) {
  function ontoggle(event) {
    if (event.target.open === open) return;
    opened.set(file.name, event.target.open);
    shown.text = null;
    redraw();
  }
  const hidden = file.lines.length - MOST_LINES_A_FILE;
  const row = ([kind, before, after, text]) =>
    h("tr", { class: kind }, h("td.number", before), h("td.number", after), h("td.code", text));
  return h(
    "details.file",
    { open, ontoggle },
    h(
      "summary",
      h("code", file.name),
      file.notes.map((note) => h("span.pill.idle", note)),
      file.lines.length > 0 && lineCounts(file),
    ),
    open && h("table.diff", h("tbody", file.lines.slice(0, MOST_LINES_A_FILE).map(row))),
    open && hidden > 0 && empty(`${count(hidden, "more line")}. See: ramet diff`),
  );
}

function parse(patchText) {
  const files = [];
  let file, before, after;
  for (const line of patchText.split("\n")) {
    const hunk = /^@@ -(\d+)(?:,\d+)? \+(\d+)/.exec(line);
    if (line.startsWith("diff --git ")) {
      // Unless the file was renamed, the line holds its name twice.
      const names = line.slice("diff --git ".length);
      const name = unquote(names.slice((names.length + 1) / 2)).replace(/^b\//, "");
      file = { name, notes: [], lines: [], insertions: 0, deletions: 0 };
      files.push(file);
    } else if (!file || !line) {
      continue;
    } else if (hunk) {
      [before, after] = [Number(hunk[1]), Number(hunk[2])];
      file.lines.push(["hunk", "", "", line]);
    } else if (!file.lines.length) {
      readHeader(file, line);
    } else if (line[0] === "+") {
      file.insertions += 1;
      file.lines.push(["added", "", after++, line]);
    } else if (line[0] === "-") {
      file.deletions += 1;
      file.lines.push(["removed", before++, "", line]);
    } else {
      file.lines.push(line[0] === " " ? ["same", before++, after++, line] : ["hunk", "", "", line]);
    }
  }
  return files;
}

function readHeader(file, line) {
  const [, verb, direction, name] = /^(rename|copy) (from|to) (.*)/s.exec(line) ?? [];
  if (direction === "to") file.name = unquote(name);
  else if (direction)
    file.notes.push(`${verb === "copy" ? "copied" : "renamed"} from ${unquote(name)}`);
  else if (line.startsWith("new file")) file.notes.push("new");
  else if (line.startsWith("deleted file")) file.notes.push("deleted");
  else if (line.startsWith("new mode")) file.notes.push(line.slice("new ".length));
  else if (/^(Binary files|GIT binary patch)/.test(line)) file.notes.push("binary");
}

/** Git writes an unusual name as a C string of its bytes. */
function unquote(name) {
  if (!name.startsWith('"')) return name;
  const bytes = [...name.slice(1, -1).matchAll(/\\([0-7]{3})|\\(.)|[^\\]+/gs)].flatMap(
    ([plain, octal, letter]) =>
      octal ? parseInt(octal, 8) : letter ? ESCAPES[letter] : [...new TextEncoder().encode(plain)],
  );
  return new TextDecoder().decode(Uint8Array.from(bytes));
}
