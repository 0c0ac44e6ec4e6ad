// The first page: every worktree, what would conflict, what can be restored, and what just happened.

import { restoreButton, worktreeActions } from "./actions.js";
import { h } from "./dom.js";
import { conflicts, overview, runs, snapshots } from "./live.js";
import { ago, card, compact, count, distinctName, elapsed, empty, lineCounts } from "./parts.js";
import { loaded, money, progress, runLink, table, tiles, tokensOf } from "./parts.js";
import { worktreeBadges, worktreeLink } from "./parts.js";

const MOST_SNAPSHOTS = 50;

export function homePage(activity) {
  return [
    h("header.heading", h("h1", "Overview")),
    figures(),
    runningCard(),
    card("Worktrees", null, loaded(overview(), worktreeTable)),
    h(
      "div.columns",
      card("Conflicts", "if merged now, uncommitted work included", loaded(conflicts(), matrix)),
      card("Activity", "since this page opened", activityList(activity)),
    ),
    card("Snapshots", null, loaded(snapshots(), snapshotTable)),
  ];
}

function figures() {
  const state = overview().data;
  const recent = runs().data;
  const usages = (recent ?? []).map((run) => run.usage);
  const costs = usages.map((usage) => usage.cost_usd).filter((cost) => cost != null);
  const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
  return tiles([
    ["Worktrees", state?.worktrees.length ?? "–", state && `limit ${state.limit}`],
    ["Running", recent?.filter((run) => run.status === "running").length ?? "–"],
    ["Conflicts", conflicts().data?.length ?? "–"],
    [
      "Cost",
      money(costs.length ? sum(costs) : null),
      `${count(usages.length, "run")}, ${compact(sum(usages.map(tokensOf)))} tokens`,
    ],
  ]);
}

function runningCard() {
  const going = (runs().data ?? []).filter((run) => run.status === "running");
  const row = (run) => [
    run.id,
    h("a", { href: runLink(run.id) }, run.name),
    run.phase,
    run.items.total > 0 && progress(run.items),
    elapsed(run),
    money(run.usage.cost_usd),
  ];
  const columns = ["Run", "Phase", "Items", "Time", "Cost"];
  return going.length > 0 && card("Running now", null, table(columns, going.map(row)));
}

function worktreeTable({ worktrees }) {
  if (!worktrees.length) return empty("No worktrees. Make one with ", h("code", "ramet new NAME"));
  const row = (tree) => [
    tree.id,
    [h("a", { href: worktreeLink(tree.id) }, tree.name), " ", worktreeBadges(tree)],
    h("code.muted", tree.branch ?? "detached"),
    tree.status && lineCounts(tree.status),
    tree.status && `${tree.status.ahead} ahead, ${tree.status.behind} behind`,
    h("div.actions", worktreeActions(tree)),
  ];
  return table(["Name", "Branch", "Lines", "Commits", "Actions"], worktrees.map(row));
}

function matrix(collisions) {
  const trees = (overview().data?.worktrees ?? []).filter((it) => !it.prunable && !it.no_checkout);
  if (!trees.length) return empty("Nothing to compare.");
  const rows = trees.map((tree) => distinctName(tree, trees));
  const targets = [...new Set(trees.map((tree) => tree.target).filter(Boolean))];
  const columns = [...new Set([...rows, ...targets, ...collisions.flatMap(({ a, b }) => [a, b])])];

  function cell(row, column) {
    if (row === column) return h("td.self");
    const hit = collisions.find(({ a, b }) => [a, b].includes(row) && [a, b].includes(column));
    if (!hit) return h("td.clear", { "aria-label": "no conflict" }, "·");
    return h("td.hit", { title: hit.files.join("\n") }, hit.files.length);
  }

  const heading = (name, index) =>
    h("th", { scope: "col", title: name }, index < rows.length ? index + 1 : name);
  const line = (row, index) =>
    h(
      "tr",
      h("th", { scope: "row", title: row }, h("span.muted", `${index + 1} `), row),
      columns.map((column) => cell(row, column)),
    );
  const pair = ({ a, b, files }) =>
    h("li", h("b", a), " × ", h("b", b), " ", h("code.muted", files.join(", ")));
  return [
    h(
      "div.scroll",
      h(
        "table.matrix",
        h("thead", h("tr", h("td"), columns.map(heading))),
        h("tbody", rows.map(line)),
      ),
    ),
    collisions.length ? h("ul.list", collisions.map(pair)) : empty("Everything merges cleanly."),
  ];
}

function activityList(activity) {
  if (!activity.length) return empty("Events from every Ramet process appear here.");
  const entry = ({ id, name, timestamp, payload }) => {
    const run = runs().data?.find((it) => it.id === payload.run);
    const subject = payload.run_id ?? run?.name ?? payload.run;
    const part = payload.item ?? payload.phase;
    return h(
      "li",
      { key: id },
      h("time.muted", new Date(timestamp * 1000).toLocaleTimeString("en-GB")),
      h("code", name),
      h("span", [subject, part, payload.label, payload.status].filter(Boolean).join(" · ")),
    );
  };
  return h("ul.list.activity", { tabindex: 0, "aria-label": "Events" }, activity.map(entry));
}

function snapshotTable(all) {
  if (!all.length) return empty("Discarded and removed work is kept here.");
  const row = (snapshot) => [
    snapshot.id,
    snapshot.name,
    snapshot.reason,
    h("span", { title: snapshot.files.join("\n") }, count(snapshot.file_count, "file")),
    ago(snapshot.created_at),
    h("div.actions", restoreButton(snapshot)),
  ];
  const older = all.length - MOST_SNAPSHOTS;
  return [
    table(
      ["Name", "Reason", "Uncommitted", "When", "Actions"],
      all.slice(0, MOST_SNAPSHOTS).map(row),
    ),
    older > 0 && empty(`${count(older, "older snapshot")}. See: ramet restore`),
  ];
}
