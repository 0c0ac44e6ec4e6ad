// The first page: who needs you, every worktree, what would conflict, and what can be restored.

import { restoreButton, startButton, worktreeActions } from "./actions.js";
import { h } from "./dom.js";
import { comparisons, isMapping, midTurn, overview, runOf, runs, snapshots, trees } from "./live.js";
import { statusOf } from "./items.js";
import { activeTime, ago, card, compact, count, dot, empty, lineCounts, loaded } from "./parts.js";
import { money, pill, progress, runLink, stateOf, table, tokensOf } from "./parts.js";
import { nameOf, worktreeBadges, worktreeLink } from "./parts.js";

const MOST_SNAPSHOTS = 20;
/** The states that need a person, the most urgent first, and what there is to do. */
const VERBS = {
  waiting: "Answer",
  failed: "Look",
  interrupted: "Look",
  paused: "Look",
  partial: "Review",
  done: "Review",
};
const RUN_ENDS = { interrupted: "It was cut off, and can be resumed.", completed: "Its work is ready." };

export function homePage(activity) {
  return [
    h("header.heading", h("h1", "Overview"), h("div.actions", startButton()), facts()),
    card("Needs you", null, loaded(overview(), needsList)),
    runningCard(),
    card("Worktrees", null, loaded(overview(), worktreeTable)),
    landedCard(),
    h(
      "div.columns",
      { key: "columns" },
      card("Conflicts", "uncommitted work included", loaded(comparisons(), matrix)),
      card("Activity", "since this page opened", activityList(activity)),
    ),
    card("Snapshots", null, loaded(snapshots(), snapshotTable)),
  ];
}

/** The agents and runs that wait for a person: questions first, and then the longest wait. */
export function needingYou() {
  const agents = trees()
    .filter((tree) => tree.agent?.needs_user)
    .map((tree) => ({ ...tree.agent, href: worktreeLink(tree.id), name: nameOf(tree) }));
  const ended = trees()
    .filter((tree) => tree.run && !tree.agent?.needs_user && !midTurn(tree.agent))
    .map(runOf)
    .filter((run) => run && !run.merged)
    .map(({ id, name, status, error, items, created_at, finished_at }) => ({
      href: runLink(id),
      name,
      state: status === "completed" ? "done" : status,
      message: error ?? RUN_ENDS[status] ?? `${items.successful} of ${count(items.total, "item")} collected.`,
      since: finished_at ?? created_at,
    }))
    .filter((it) => it.state in VERBS);
  const questions = (runs().data ?? [])
    .filter((run) => run.question)
    .map(({ id, name, question: { text, asked_at } }) => {
      return { href: runLink(id), name, state: "waiting", message: text, since: asked_at };
    });
  const rank = (it) => Object.keys(VERBS).indexOf(it.state);
  const all = [...agents, ...ended, ...questions];
  return all.sort((a, b) => rank(a) - rank(b) || a.since.localeCompare(b.since));
}

/** An answer's first paragraph, without Markdown's headings and marks. */
function gist(answer) {
  const [first] = answer.replace(/^#+ .*/gm, "").trim().split("\n\n");
  return first.replace(/`([^`]+)`|\*\*(\S[^*]*)\*\*/g, "$1$2");
}

function needsList() {
  const entry = ({ href, name, state, message, since }) =>
    h(
      "a.need",
      { key: href, href },
      h("span.who", h("b", name), pill(state), h("span.muted", ago(since))),
      h("span.what", (state === "done" && message ? gist(message) : message)?.slice(0, 400)),
      h("span.go", `${VERBS[state]} →`),
    );
  const entries = needingYou().map(entry);
  return entries.length ? entries : empty("Nobody is waiting for you.");
}

function facts() {
  const state = overview().data;
  const usages = (runs().data ?? []).map((run) => run.usage);
  const costs = usages.map((usage) => usage.cost_usd).filter((cost) => cost != null);
  const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
  const working = trees().filter((it) => ["starting", "working"].includes(it.agent?.state));
  const spent = `${money(sum(costs))} and ${compact(sum(usages.map(tokensOf)))} tokens`;
  const all = [
    state && `${state.worktrees.length} of ${state.limit} worktrees`,
    state && `${count(working.length, "agent")} working`,
    costs.length > 0 && `${spent} in ${count(usages.length, "run")}`,
  ];
  return h("p.facts", all.filter(Boolean).map((fact) => h("span", fact)));
}

function runningCard() {
  const { data = [], at } = runs();
  const row = (run) => [
    run.id,
    [h("a", { href: runLink(run.id) }, run.name), pill(stateOf(run))],
    run.phase,
    run.items.total > 0 && progress(run.items),
    activeTime(run, at),
    money(run.usage.cost_usd),
  ];
  const rows = data.filter((run) => run.status === "running").map(row);
  const columns = ["Run", "Phase", "Items", "Time", "Cost"];
  return rows.length > 0 && card("Running now", null, table(columns, rows));
}

function worktreeTable({ worktrees }) {
  if (!worktrees.length) return empty("No worktrees yet. Press Start agent to make one.");
  function work(tree) {
    if (isMapping(tree)) return [note(`${runOf(tree).items.successful} collected`), null];
    const { status } = tree;
    return [status && lineCounts(status), status && note(`${status.ahead} ahead, ${status.behind} behind`)];
  }
  const note = (text) => h("span.counts.muted", text);
  const row = (tree) => [
    tree.id,
    [h("a", { href: worktreeLink(tree.id) }, nameOf(tree)), tree.run && pill("idle", "run"), worktreeBadges(tree)],
    tree.agent && h("span.state", dot(tree.agent.state), `${tree.agent.name}, ${tree.agent.state}`),
    ...work(tree),
    h("div.actions", worktreeActions(tree, { brief: true })),
  ];
  return table(["Name", "Agent", "Changes", "Commits", "Actions"], worktrees.map(row));
}

function landedCard() {
  const row = ({ worktree, name, outcome, finished_at }) => [
    worktree,
    h("a", { href: worktreeLink(worktree) }, name),
    h("span.reason", outcome.message),
    h("span.muted", ago(finished_at)),
  ];
  const landed = (overview().data?.landed ?? []).filter((it) => it.outcome?.status === "landed");
  const rows = landed.slice(0, 5).map(row);
  return rows.length > 0 && card("Landed from here", null, table(["Name", "Result", "When"], rows));
}

function matrix(compared) {
  // A map's worktree is still empty, so it would seem to collide with nothing.
  const names = new Map(trees().flatMap((it) => (isMapping(it) ? [] : [[it.id, nameOf(it)]])));
  const rows = compared.filter((it) => names.has(it.id)).map((it) => ({ ...it, name: names.get(it.id) }));
  if (!rows.length) return empty("Nothing to compare.");
  const branches = [...new Set(rows.flatMap((row) => Object.keys(row.targets)))];
  const label = (row) => (rows.some((it) => it !== row && it.name === row.name) ? row.id : row.name);

  function cell(files, pair) {
    const about = (text) => ({ title: `${pair}: ${text}`, "aria-label": `${pair}: ${text}` });
    if (!Array.isArray(files)) return h("td.apart", about("not compared"), "–");
    if (!files.length) return h("td.clear", about("no conflict"), "✓");
    return h("td.hit", about(files.join(", ")), files.length);
  }

  const line = (row, index) =>
    h(
      "tr",
      h("th", { scope: "row", title: label(row) }, h("span.muted", `${index + 1} `), label(row)),
      branches.map((it) => cell(row.targets[it], `${label(row)} and the branch ${it}`)),
      rows.map((it) =>
        it === row ? h("td.self") : cell(row.worktrees[it.id], `${label(row)} and ${label(it)}`),
      ),
    );
  const head = h(
    "tr",
    h("td"),
    branches.map((it) => h("th.branch", { scope: "col" }, h("small", "branch"), it)),
    rows.map((row, index) => h("th", { scope: "col", title: label(row) }, index + 1)),
  );
  const hits = rows.flatMap((row, index) =>
    [
      ...branches.map((it) => [`the branch ${it}`, row.targets[it]]),
      ...rows.slice(index + 1).map((it) => [label(it), row.worktrees[it.id]]),
    ]
      .filter(([, files]) => Array.isArray(files) && files.length)
      .map(([other, files]) =>
        h("li", h("b", label(row)), " × ", h("b", other), " ", h("code.muted", files.join(", "))),
      ),
  );
  return [
    h("div.scroll", h("table.matrix", h("thead", head), h("tbody", rows.map(line)))),
    h("p.legend", "✓ No conflict   – Not compared, as with different targets"),
    hits.length > 0 && h("ul.list", hits),
  ];
}

function activityList(activity) {
  if (!activity.length) return empty("Events from every Ramet process appear here.");
  const entry = ({ id, name, timestamp, payload }) => {
    const run = runs().data?.find((it) => it.id === payload.run);
    const subject = payload.run_id ?? run?.name ?? payload.name ?? payload.run;
    const state = payload.item ? statusOf(payload) : (payload.status ?? payload.state ?? payload.outcome?.status);
    const parts = [subject, payload.label ?? payload.item ?? payload.phase, state];
    return h(
      "li",
      { key: id },
      h("time.muted", new Date(timestamp * 1000).toLocaleTimeString("en-GB")),
      h("span.muted", name.replace(".", " ")),
      h("span", parts.filter((it) => it && typeof it === "string").join(" · ")),
    );
  };
  return h("ul.list.activity", { tabindex: 0, "aria-label": "Events" }, activity.map(entry));
}

function snapshotTable(everything) {
  // Every turn of an agent leaves a checkpoint, and those would crowd out what was removed.
  const isCheckpoint = (it) => it.reason === "checkpoint";
  const all = everything.toSorted((a, b) => isCheckpoint(a) - isCheckpoint(b));
  if (!all.length) return empty("Discarded and removed work is kept here.");
  const row = (snapshot) => [
    snapshot.id,
    snapshot.name,
    h("span.muted", snapshot.reason),
    h("span.muted", { title: snapshot.files.join("\n") }, count(snapshot.file_count, "file")),
    h("span.muted", ago(snapshot.created_at)),
    h("div.actions", restoreButton(snapshot)),
  ];
  const older = all.length - MOST_SNAPSHOTS;
  const columns = ["Name", "Reason", "Uncommitted", "When", "Actions"];
  return [
    table(columns, all.slice(0, MOST_SNAPSHOTS).map(row)),
    older > 0 && empty(`${older} more. To list all, run this in a terminal: ramet restore`),
  ];
}
