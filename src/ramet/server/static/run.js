// The page of one run.

import { cancelButton, worktreeActions } from "./actions.js";
import { path } from "./api.js";
import { diffCard } from "./diff.js";
import { h } from "./dom.js";
import { overview, redraw, watch } from "./live.js";
import { logCard } from "./logs.js";
import { ago, card, compact, duration, elapsed, loaded, money, pill, problem } from "./parts.js";
import { progress, table, tiles, tokensOf, tone } from "./parts.js";
import { timeline } from "./timeline.js";

const MOST_ROWS = 50;
const chosenLogs = new Map();

export function runPage(id) {
  return loaded(watch(path`/runs/${id}`, 2), (run) => {
    const running = run.status === "running";
    const tree = overview().data?.worktrees.find((it) => it.name === run.worktree_name);
    const actions = running ? cancelButton(run) : tree && worktreeActions(tree);
    const choice = chosenLogs.get(run.id);
    const choose = (log) => {
      chosenLogs.set(run.id, log);
      redraw();
    };
    return [
      h(
        "header.heading",
        h("h1", run.name),
        pill(run.status),
        run.merged && pill("merged"),
        run.ending === "discarded" && pill("discarded"),
        h("div.actions", actions),
        h("p.muted", h("code", run.id), ` · started ${ago(run.created_at)}`, route(run)),
      ),
      run.error ? problem({ message: run.error, hint: run.hint }) : null,
      figures(run),
      run.items.total > 0
        ? mapCards(run, choice, choose)
        : [stepsCard(run), logCard(run, choice, choose)],
      tree && diffCard(tree),
    ];
  });
}

function route({ branch, target }) {
  return branch && target ? [" · ", h("code", branch), " → ", h("code", target)] : null;
}

function figures(run) {
  const { items, usage } = run;
  const running = run.status === "running";
  const done = items.successful + items.failed;
  const itemNote = [
    items.running && `${items.running} running`,
    items.failed && `${items.failed} failed`,
  ];
  return tiles([
    items.total
      ? ["Items", `${done} / ${items.total}`, itemNote.filter(Boolean).join(", ")]
      : ["Mode", run.mode],
    ["Time", elapsed(run), running && run.phase],
    [
      "Tokens",
      compact(tokensOf(usage)),
      usage.cached_tokens > 0 && `${compact(usage.cached_tokens)} cached`,
    ],
    ["Cost", money(usage.cost_usd)],
  ]);
}

function mapCards(run, choice, choose) {
  const items = watch(path`/runs/${run.id}/items`, run.status === "running" ? 2 : 15);
  const selected = items.data?.find((item) => item.id === choice?.split("/")[0]);
  const select = (item) => {
    choose(item.id);
    document.querySelector("[aria-label=Log]")?.scrollIntoView({ block: "nearest" });
  };
  const chart = (all) => timeline(run, all, selected?.id, select);
  return [
    card("Timeline", progress(run.items), loaded(items, chart)),
    logCard(run, choice, choose, selected?.label),
    notLandedCard(items.data ?? [], select),
  ];
}

function notLandedCard(items, select) {
  const troubled = items.filter((item) => ["bad", "warn"].includes(tone(item.status)));
  const row = (item) => [
    item.id,
    h("button.link", { onclick: () => select(item), title: "Show its log" }, item.label),
    pill(item.status),
    h("span.reason", item.error ?? `Left uncommitted: ${item.leftovers.slice(0, 5).join(", ")}`),
  ];
  const more = troubled.length > MOST_ROWS && `the first ${MOST_ROWS} of ${troubled.length}`;
  const rows = troubled.slice(0, MOST_ROWS).map(row);
  return rows.length > 0 && card("Not landed", more, table(["Item", "Status", "Why"], rows));
}

function stepsCard(run) {
  const steps = watch(path`/runs/${run.id}/steps`, run.status === "running" ? 2 : 15).data ?? [];
  const row = (step, index) => [
    index,
    h("code", step.label),
    pill(step.status),
    duration(Date.parse(step.finished_at) - Date.parse(step.started_at)),
    money(step.usage.cost_usd),
  ];
  const columns = ["Step", "Status", "Time", "Cost"];
  return steps.length > 0 && card("Steps", null, table(columns, steps.map(row).slice(-MOST_ROWS)));
}
