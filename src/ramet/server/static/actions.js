// The buttons that change something, and their dialogs.

import { path, post } from "./api.js";
import { h, patch } from "./dom.js";
import { invalidate, may, runs } from "./live.js";
import { problem, worktreeLink } from "./parts.js";

const dialog = document.getElementById("dialog");
const notice = document.getElementById("notice");
let noticeTimer;
let openings = 0;

function announce(text) {
  patch(notice, [h("p", text)]);
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => patch(notice, []), 8000);
}

function button(text, subject, scope, onclick, kind) {
  const title = may(scope) ? undefined : `Your token lacks ${scope}`;
  const props = { class: kind, disabled: !may(scope), title, onclick };
  return h("button", { ...props, "aria-label": `${text} ${subject}` }, text);
}

/** Ask, then run `act` with the form's values. It returns what to announce. */
function ask({ title, fields, verb, kind, act }) {
  const key = ++openings;
  const isOpen = () => dialog.open && key === openings;
  let busy = false;

  async function onsubmit(event) {
    event.preventDefault();
    if (busy) return;
    const values = Object.fromEntries(new FormData(event.target));
    busy = true;
    draw();
    try {
      announce(await act(values));
      if (isOpen()) dialog.close();
    } catch (error) {
      busy = false;
      if (isOpen()) draw(error);
      else announce(error.message);
    }
    invalidate();
  }

  function draw(error) {
    const close = h("button", { type: "button", onclick: () => dialog.close() }, "Close");
    const props = { class: kind, autofocus: true, "aria-disabled": String(busy) };
    const footer = h("footer", close, h("button", props, busy ? "Working…" : verb));
    const heading = h("h2", { id: "dialog-title" }, title);
    patch(dialog, [h("form", { key, onsubmit }, heading, fields, error && problem(error), footer)]);
  }

  draw();
  dialog.showModal();
}

const option = (type, name, value, text, checked) =>
  h("label.option", h("input", { type, name, value, checked }), text);

/** While its run is going, a worktree can be neither merged nor discarded. */
export function worktreeActions(tree) {
  const run = runs().data?.find((it) => it.id === tree.run && it.status === "running");
  return run ? cancelButton(run) : [discardButton(tree), mergeButton(tree)];
}

function mergeButton(tree) {
  const strategies = h(
    "fieldset",
    h("legend", "Strategy"),
    option("radio", "strategy", "merge", "Merge", true),
    option("radio", "strategy", "squash", "Squash"),
    option("radio", "strategy", "rebase", "Rebase"),
  );
  const onclick = () =>
    ask({
      title: tree.target ? `Merge ${tree.name} into ${tree.target}?` : `Merge ${tree.name}?`,
      fields: [
        h("p.muted", "If the repository has a gate, the work lands only when it passes."),
        !tree.target &&
          h("label.field", "Into branch", h("input", { name: "into", required: true })),
        strategies,
        option("checkbox", "commit", "on", "Commit uncommitted changes first"),
        option("checkbox", "keep", "on", "Keep the worktree"),
      ],
      verb: "Merge",
      kind: "primary",
      async act({ strategy, into, commit, keep }) {
        const body = { strategy, into, commit: Boolean(commit), keep: Boolean(keep) };
        const outcome = await post(path`/worktrees/${tree.id}/merge`, body);
        if (!keep) leave(tree);
        if (outcome.status === "empty") return `${tree.name} had nothing to land.`;
        return `Merged ${tree.name} into ${into ?? tree.target}.`;
      },
    });
  return button("Merge", tree.name, "worktrees:merge", onclick, "primary");
}

function discardButton(tree) {
  const onclick = () =>
    ask({
      title: `Discard ${tree.name}?`,
      fields: h(
        "p.muted",
        "Its commits and files go into a snapshot first, which you can restore.",
      ),
      verb: "Discard",
      kind: "danger",
      async act() {
        await post(path`/worktrees/${tree.id}/discard`);
        leave(tree);
        return `Discarded ${tree.name}. You can restore it from Snapshots.`;
      },
    });
  return button("Discard", tree.name, "worktrees:write", onclick);
}

export function restoreButton(snapshot) {
  const onclick = () =>
    ask({
      title: `Restore ${snapshot.name}?`,
      fields: h("p.muted", "This makes a worktree with the snapshot's commits and files."),
      verb: "Restore",
      kind: "primary",
      async act() {
        const tree = await post(path`/worktrees/${snapshot.id}/restore`);
        location.hash = worktreeLink(tree.id);
        return `Restored ${snapshot.name}.`;
      },
    });
  return button("Restore", snapshot.name, "worktrees:write", onclick);
}

export function cancelButton(run) {
  const onclick = () =>
    ask({
      title: `Cancel ${run.name}?`,
      fields: h(
        "p.muted",
        "Its work is kept. To go on later: ",
        h("code", `ramet resume ${run.id}`),
      ),
      verb: "Cancel run",
      kind: "danger",
      async act() {
        await post(path`/runs/${run.id}/cancel`);
        return `Asked ${run.name} to stop.`;
      },
    });
  return button("Cancel", run.name, "runs:cancel", onclick);
}

function leave(tree) {
  if (location.hash === worktreeLink(tree.id)) location.hash = "#/";
}
