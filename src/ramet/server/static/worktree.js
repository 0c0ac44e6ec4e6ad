// The page of one worktree.

import { worktreeActions } from "./actions.js";
import { path } from "./api.js";
import { diffCard } from "./diff.js";
import { h } from "./dom.js";
import { conflicts, overview, watch } from "./live.js";
import { card, count, distinctName, lineCounts, loaded, runLink } from "./parts.js";
import { table, tiles, worktreeBadges } from "./parts.js";

export function worktreePage(id) {
  return loaded(watch(path`/worktrees/${id}/status`, 3), (tree) => [
    h(
      "header.heading",
      h("h1", tree.name),
      worktreeBadges(tree),
      h("div.actions", worktreeActions(tree)),
      h(
        "p.muted",
        h("code", tree.branch ?? "detached"),
        tree.target ? [" → ", h("code", tree.target)] : null,
        " · ",
        h("code", tree.path),
        tree.run ? [" · ", h("a", { href: runLink(tree.run) }, "its run")] : null,
        tree.lock_reason ? ` · locked: ${tree.lock_reason}` : null,
      ),
    ),
    tree.status && figures(tree.status),
    collisionsCard(tree),
    diffCard(tree),
  ]);
}

function figures(status) {
  const { staged, modified, untracked } = status;
  return tiles([
    ["Lines", lineCounts(status)],
    ["Ahead", count(status.ahead, "commit")],
    ["Behind", count(status.behind, "commit")],
    ["Uncommitted", `${staged + modified} edited`, `${untracked} untracked`],
  ]);
}

function collisionsCard(tree) {
  const name = distinctName(tree, overview().data?.worktrees ?? []);
  const rows = (conflicts().data ?? [])
    .filter(({ a, b }) => a === name || b === name)
    .map(({ a, b, files }, index) => [index, a === name ? b : a, h("code", files.join(", "))]);
  return rows.length > 0 && card("Conflicts", null, table(["With", "Files"], rows));
}
