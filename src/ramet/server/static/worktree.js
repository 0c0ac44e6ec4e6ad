// The page of one worktree: its agent, its latest landing, and its changes to review.

import { worktreeActions } from "./actions.js";
import { agentCard } from "./agent.js";
import { path } from "./api.js";
import { diffCard } from "./diff.js";
import { h } from "./dom.js";
import { comparisons, isBehind, isBusy, isMapping, overview, redraw, trees, versionOf } from "./live.js";
import { operationCard } from "./operation.js";
import { card, count, empty, lineCounts, loaded, runLink, segments } from "./parts.js";
import { nameOf, problem, table, worktreeBadges, worktreeLink } from "./parts.js";
import { reviewOf } from "./review.js";
import { runPage } from "./run.js";

const showingLastTurn = new Set();

export function worktreePage(id) {
  return loaded(overview(), ({ worktrees, landed }) => {
    const last = landed.find((it) => it.worktree === id);
    // An undo brings the worktree back by its name, and perhaps with another id.
    const name = last?.kind === "undo" ? last.name : id;
    const tree = worktrees.find((it) => it.id === id) ?? worktrees.find((it) => it.name === name);
    if (!tree) return last ? gone(last) : unknown(id);
    if (isMapping(tree)) return runPage(tree.run);
    const review = reviewOf(tree);
    return [
      heading(tree),
      operationCard(tree.operation ?? last, tree),
      failedCheck(tree),
      agentCard(tree),
      conflictsCard(tree),
      changesCard(tree, review),
      review.card(),
    ];
  });
}

function gone(operation) {
  const heading = h("header.heading", h("h1", operation.name), h("span.pill.idle", "removed"));
  return [heading, operationCard(operation)];
}

function unknown(id) {
  if (isBehind(overview())) return empty("Loading…"); // It may only just have been made.
  const where = ["Removed work is under Snapshots, on the ", h("a", { href: "#/" }, "overview"), "."];
  return [h("header.heading", h("h1", id)), card("No such worktree", null, empty(where))];
}

function heading(tree) {
  const { status } = tree;
  const facts = [
    [h("code", tree.branch ?? "detached"), tree.target && [" → ", h("code", tree.target)]],
    status && lineCounts(status),
    status && `${count(status.ahead, "commit")} ahead, ${status.behind} behind`,
    tree.run && h("a", { href: runLink(tree.run) }, "its run"),
    tree.lock_reason && `locked: ${tree.lock_reason}`,
    h("code.place", tree.path),
  ];
  return h(
    "header.heading",
    h("h1", nameOf(tree)),
    worktreeBadges(tree),
    h("div.actions", worktreeActions(tree)),
    h("p.facts", facts.filter(Boolean).map((fact) => h("span", fact))),
  );
}

/** One that ran elsewhere, such as after a turn. */
function failedCheck({ check, operation }) {
  const isNews = ["failed", "conflict"].includes(check?.state) && operation?.outcome?.ok !== false;
  const hint = "Press Check to run it here, with the gate's output.";
  return isNews && !isBusy(operation) && problem({ message: check.message, hint });
}

function changesCard(tree, review) {
  const turn = Boolean(tree.agent) && showingLastTurn.has(tree.id);
  function choose(wanted) {
    showingLastTurn[wanted ? "add" : "delete"](tree.id);
    redraw();
  }
  const options = [
    [false, "All changes"],
    [true, "Last turn"],
  ];
  return diffCard({
    url: path`/worktrees/${tree.id}/changes?turn=${turn}`,
    version: versionOf(tree) + tree.agent?.since,
    aside: [review.shortcut(), tree.agent && segments("Which changes", options, turn, choose)],
    nothing: turn ? "The last turn changed no file." : "Nothing differs yet.",
    review,
  });
}

function conflictsCard(tree) {
  const own = comparisons().data?.find((it) => it.id === tree.id);
  const named = (it) => ["The worktree ", h("a", { href: worktreeLink(it.id) }, nameOf(it))];
  const rows = [
    ...Object.entries(own?.targets ?? {}).map(([it, files]) => [`The branch ${it}`, files]),
    ...trees().map((it) => [named(it), own?.worktrees[it.id] ?? []]),
  ]
    .filter(([, files]) => files.length)
    .map(([other, files], index) => [index, other, h("code", files.join(", "))]);
  return rows.length > 0 && card("Conflicts", null, table(["With", "Files"], rows));
}
