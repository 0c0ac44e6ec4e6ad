// The page of one run.

import { answerButton, cancelButton, worktreeActions } from "./actions.js";
import { path } from "./api.js";
import { attemptsCard } from "./attempts.js";
import { diffCard } from "./diff.js";
import { h } from "./dom.js";
import { itemsCard } from "./items.js";
import { isCollecting, isMapping, overview, redraw, trees, versionOf, watch } from "./live.js";
import { logCard } from "./logs.js";
import { operationCard } from "./operation.js";
import { activeTime, ago, card, compact, count, loaded, money, pill, problem } from "./parts.js";
import { progress, stateOf, tiles, tokensOf, worktreeLink } from "./parts.js";
import { planGraph } from "./plan.js";
import { timeline } from "./timeline.js";

const ANSWERS = { merge: "Merge", squash: "Squash", keep: "Keep", discard: "Discard" };
/** By run: the item, log and attempt on show, and the search among its items. */
const views = new Map();
const going = new Set();

export function runPage(id) {
  const resource = watch(path`/runs/${id}`, { seconds: going.has(id) ? 3 : undefined });
  return loaded(resource, (run) => {
    if (going.has(id) !== (run.status === "running")) redraw();
    going[run.status === "running" ? "add" : "delete"](id);
    const view = views.get(run.id) ?? { search: "", filter: "all" };
    views.set(run.id, view);
    view.set = (changes) => Object.assign(view, changes) && redraw();
    const tree = trees().find((it) => it.name === run.worktree_name);
    const landed = overview().data?.landed.find((it) => it.name === run.worktree_name);
    return [
      heading(run, tree),
      run.question ? question(run) : stopped(run),
      operationCard(tree ? tree.operation : landed, tree),
      figures(run, resource.at),
      workCards(run, view),
      changesCard(run, tree),
    ];
  });
}

function heading(run, tree) {
  const { branch, target, commit } = run;
  const facts = [
    h("code", run.id),
    `started ${ago(run.created_at)}`,
    branch && target && [h("code", branch), " → ", h("code", target)],
    commit && ["landed as ", h("code", commit.slice(0, 10))],
    tree && run.status !== "running" && !isMapping(tree) && h("a", { href: worktreeLink(tree.id) }, "Review its worktree"),
  ];
  const running = run.status === "running";
  return h(
    "header.heading",
    { "data-run": run.id },
    h("h1", run.name),
    pill(stateOf(run)),
    run.merged && pill("merged"),
    run.ending === "discarded" && pill("discarded"),
    h("div.actions", running ? cancelButton(run) : tree && worktreeActions(tree)),
    h("p.facts", facts.filter(Boolean).map((fact) => h("span", fact))),
  );
}

function question(run) {
  const { kind, text, choices, warnings } = run.question;
  const answer = (choice, index) => answerButton(run, choice, ANSWERS[choice], !index && "primary");
  const where = kind === "pick" ? "Pick one below, or at its terminal." : "Answer here or at its terminal.";
  return h(
    "section.callout.warn.result.alone",
    { "aria-label": "Question" },
    h("div", h("p", h("b", text)), warnings.map((it) => h("p", it)), h("p.muted", where)),
    kind === "decide" && h("div.actions", choices.map(answer)),
  );
}

function stopped({ id, status, error, hint, items, ending, resets_at }) {
  if (status === "running" && resets_at) {
    const time = new Date(resets_at).toLocaleString();
    return h("div.callout.warn.alone", `The agent's plan is used up. It goes on at ${time}.`);
  }
  if (!["interrupted", "cancelled"].includes(status) || ending) {
    return error && problem({ message: error, hint });
  }
  const cause = error ?? (status === "cancelled" ? "It was cancelled." : "Its process died.");
  const kept = items.successful > 0 && ` The work of ${count(items.successful, "item")} is kept.`;
  const next = ["To go on, run this in a terminal: ", h("code.command", `ramet resume ${id}`)];
  return h("div.callout.warn.alone", { role: "alert" }, h("p", cause, kept), h("p.muted", next));
}

function figures(run, fetchedAt) {
  const { items, usage } = run;
  const notes = [items.running && `${items.running} running`, items.failed && `${items.failed} failed`];
  const done = `${items.successful + items.failed} / ${items.total}`;
  const cached = usage.cached_tokens > 0 && `${compact(usage.cached_tokens)} cached`;
  return tiles([
    items.total ? ["Items", done, notes.filter(Boolean).join(", ")] : ["Mode", run.mode],
    ["Time at work", activeTime(run, fetchedAt), stateOf(run) === "running" && run.phase],
    ["Tokens", compact(tokensOf(usage)), cached],
    ["Cost", money(usage.cost_usd)],
  ]);
}

function workCards(run, view) {
  const items = (run.items.total && watch(path`/runs/${run.id}/items`, { version: run.status }).data) || [];
  const selected = items.find((item) => item.id === view.item);
  view.select = (item, log) => {
    view.set({ item: item?.id, log });
    const show = () => document.querySelector("[aria-label=Log]")?.scrollIntoView({ block: "nearest" });
    setTimeout(show, 200); // Once the log has its height.
  };
  const isPlan = items.some((item) => item.needs.length + item.after.length > 0);
  const chart = isPlan ? ["Plan", planGraph] : ["Timeline", timeline];
  return [
    run.attempts.length > 0 && attemptsCard(run, items, view),
    items.length > 1 && card(chart[0], progress(run.items), chart[1](run, items, selected?.id, view.select)),
    itemsCard(run, items, view),
    logCard(run, selected, view.log, (log) => view.set({ log })),
  ];
}

function changesCard(run, tree) {
  const what = run.merged ? `as they landed on ${run.target}` : isCollecting(run) && "collected so far";
  return diffCard({
    url: path`/runs/${run.id}/changes?`,
    version: JSON.stringify([run.items.successful, run.phase, run.ending, tree && versionOf(tree)]),
    aside: what,
    nothing: run.status === "running" ? "Nothing differs yet." : "It changed nothing.",
  });
}
