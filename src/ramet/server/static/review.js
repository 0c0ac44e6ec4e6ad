// Comments on a diff's lines. The server keeps the drafts, and sends them as one follow-up.

import { path, post } from "./api.js";
import { announce, button, composer, obstacle, typed } from "./controls.js";
import { h } from "./dom.js";
import { invalidate, watch } from "./live.js";
import { card, count, pathLabel, pill } from "./parts.js";

let saving = null;

const textOf = (line) => line.spans.map(([text]) => text).join("");

/** The review of one worktree. */
export function reviewOf(tree) {
  const url = path`/worktrees/${tree.id}/comments`;
  const comments = watch(url, { version: tree.agent?.since }).data ?? [];
  const drafts = comments.filter((it) => !it.sent_at);
  const [openKey, textKey] = [`open comment ${tree.id}`, `comment ${tree.id}`];
  // The comment that is being written: a draft, or a place without an id.
  const open = typed.get(openKey);
  const all = open && !open.id ? [...drafts, open] : drafts;
  const placed = new Set();

  const unsaved = Boolean(open && !open.id && typed.get(textKey)?.trim());

  function show(comment) {
    typed.set(textKey, comment?.text ?? null);
    typed.set(openKey, comment);
  }

  function close() {
    // The keyboard goes on from the comment's line.
    const line = document.activeElement.closest(".diff > div");
    if (line) line.querySelector(".add").focus({ preventScroll: true });
    show(null);
  }

  /** Store what has been typed in the open box, if anything. */
  async function save() {
    const [comment, text] = [typed.get(openKey), typed.get(textKey)];
    if (!comment || !text?.trim() || text === comment.text) return;
    saving ??= (
      comment.id ? post(`${url}/${comment.id}`, { text }, "PATCH") : post(url, { ...comment, text })
    ).finally(() => (saving = null));
    await saving;
    invalidate((it) => it === url);
  }

  const edit = (comment) => save().then(() => show(comment));

  function view(comment) {
    if (comment.id === open?.id) {
      const label = `Comment on line ${comment.line}`;
      const send = () => save().then(close);
      return composer({ key: textKey, label, verb: "Save draft", send, cancel: close, focus: true });
    }
    const subject = `the comment on ${comment.path}:${comment.line}`;
    const remove = () => post(`${url}/${comment.id}`, {}, "DELETE");
    return h(
      "div.comment",
      { key: comment.id },
      h("p", comment.text),
      h(
        "div.actions",
        pill("waiting", "draft"),
        button("Edit", subject, "agents:write", () => edit(comment), { kind: "quiet" }),
        button("Delete", subject, "agents:write", remove, { kind: "quiet" }),
      ),
    );
  }

  return {
    allowed: !obstacle("agents:write"),
    countIn: (file) => drafts.filter((it) => it.path === file.path).length,

    /** A map from lines to the views of their comments. A comment follows its code as it moves. */
    place(file, lines) {
      const views = new Map();
      for (const comment of all.filter((it) => it.path === file.path)) {
        const distance = (line) => Math.abs(line[comment.side] - comment.line);
        const [line] = lines
          .filter((it) => sideOf(it) === comment.side && textOf(it) === comment.code)
          .sort((a, b) => distance(a) - distance(b));
        if (!line) continue;
        placed.add(comment);
        views.set(line, [...(views.get(line) ?? []), view(comment)]);
      }
      return views;
    },

    begin(file, line) {
      const side = sideOf(line);
      const place = { path: file.path, side, line: line[side], code: textOf(line) };
      edit(place).catch((error) => announce(error.message));
    },

    /** Call after `place`: it also shows the comments whose lines are not on the page. */
    card() {
      const entry = (comment) =>
        h(
          "li",
          { key: comment.id ?? "new" },
          h("code", pathLabel(`${comment.path}:${comment.line}`)),
          !placed.has(comment) && h("span.muted", " · not in the diff as shown"),
          h("pre.quote", comment.code || " "),
          placed.has(comment) ? h("p", comment.text) : view(comment),
        );
      const listed = all.filter((it) => it.id || !placed.has(it));
      const toSend = count(drafts.length + unsaved, "comment");
      async function send(note) {
        await edit(null);
        await post(path`/worktrees/${tree.id}/review`, { note });
        document.querySelector("main").scrollTo(0, 0); // To where the agent answers.
        return `Sent ${toSend} to the agent in ${tree.name}.`;
      }
      const sender = composer({
        key: `note ${tree.id}`,
        label: "A note to go with them (optional)",
        verb: `Send ${toSend}`,
        note: tree.agent ? `To ${tree.agent.name}, as one follow-up.` : "This starts an agent here.",
        optional: true,
        send,
      });
      const body = [h("ul.drafts", listed.map(entry)), drafts.length > 0 && sender];
      return listed.length > 0 && card("Review", count(drafts.length, "draft"), body);
    },

    /** Leads from the top of a long diff to the button that sends the drafts. */
    shortcut() {
      const onclick = () => document.querySelector("[aria-label=Review] > .composer textarea").focus();
      if (!drafts.length) return this.allowed && h("span.wide", "Click a line's number to comment");
      return h("button.primary", { onclick }, `Finish review (${drafts.length})`);
    },
  };
}

const sideOf = (line) => (line.new ? "new" : line.old ? "old" : null);
