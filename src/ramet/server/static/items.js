// A run's items and steps, each with its tokens and cost, adding up to the run's total.

import { path } from "./api.js";
import { h } from "./dom.js";
import { watch } from "./live.js";
import { card, count, duration, empty, money, pathLabel, pill, segments } from "./parts.js";
import { table, tokensOf, tone } from "./parts.js";

const ROWS_AT_ONCE = 500;

/** An item is collected on its run's branch. Only work on the user's branch has landed. */
export const statusOf = (item) =>
  ({ landed: "collected", landing: "collecting" })[item.status] ?? item.status;

/** The stored label is made for a terminal: a task has only its id, and a long text is cut. */
export function titleOf({ task, label, value }) {
  if (task && typeof value?.title === "string") return `${label} ${value.title}`;
  const [start, cut] = label.split("...");
  const texts = value && typeof value === "object" ? Object.values(value) : [value];
  const whole = cut !== undefined && texts.find((it) => typeof it === "string" && it.startsWith(start));
  if (!whole) return label;
  return whole.length > 240 ? `${whole.slice(0, 120)}…${whole.slice(-120)}` : whole;
}

const isTroubled = (item) => ["bad", "warn"].includes(tone(item.status));

export function itemsCard(run, items, view) {
  const stepsOf = (item) => watch(path`/runs/${run.id}/steps?item=${item}`).data ?? [];
  const own = stepsOf("none");
  if (!items.length && !own.length) return null;

  const words = view.search.toLowerCase().split(" ");
  const found = items.filter((item) => {
    const text = `${titleOf(item)} ${item.task ?? ""} ${statusOf(item)} ${item.reason ?? ""}`.toLowerCase();
    return (view.filter === "all" || isTroubled(item)) && words.every((it) => text.includes(it));
  });
  const most = view.most ?? ROWS_AT_ONCE;
  const shown = found.slice(0, most);
  const itemRows = shown.flatMap((item) => [
    itemRow(item, view, run.attempts.filter((it) => it.item === item.id)),
    ...(item.id === view.item ? stepsOf(item.id).map((it, n) => stepRow(it, `step ${n}`)) : []),
  ]);
  const ownRows = (phases) => own.flatMap((it, n) => (phases(it.phase) ? [stepRow(it, n)] : []));
  const whole = found.length === items.length;
  const rows = whole
    ? [...ownRows((it) => it === "setup"), ...itemRows, ...ownRows((it) => it !== "setup")]
    : itemRows;
  const more =
    found.length > most &&
    h("button.link.rest", { onclick: () => view.set({ most: most * 4 }) }, [
      `Show more of the other ${count(found.length - most, "item")}`,
    ]);
  const columns = [items.length ? "Item or step" : "Step", "Status", "Time", "Tokens", "Cost"];
  const footer = whole ? totals(run, [...items, ...own]) : [sumRow(`${count(found.length, "item")} found`, sum(found))];
  return card(
    items.length ? "Items" : "Steps",
    items.length > 8 && filters(items, view),
    h("div.items", rows.length ? table(columns, rows, footer) : empty("No item matches.")),
    more,
  );
}

function filters(items, view) {
  const troubled = items.filter(isTroubled).length;
  const options = [
    ["all", `All ${items.length}`],
    ["troubled", `Not collected ${troubled}`],
  ];
  const choose = (filter) => view.set({ filter });
  return [
    (troubled > 0 || view.filter !== "all") && segments("Which items", options, view.filter, choose),
    h("input", {
      type: "search",
      placeholder: "Find an item",
      "aria-label": "Find an item",
      text: view.search,
      oninput: (event) => view.set({ search: event.target.value }),
    }),
  ];
}

function itemRow(item, view, attempts) {
  const chosen = item.id === view.item;
  const leftovers = item.status === "uncommitted" && `Left uncommitted: ${item.leftovers.slice(0, 5).join(", ")}`;
  const reason = item.reason ?? leftovers;
  const props = { onclick: () => view.select(chosen ? null : item), "aria-pressed": String(chosen) };
  const name = h("button.link", { ...props, title: "Show its steps and its log" }, pathLabel(titleOf(item)));
  const status = pill(item.status, statusOf(item));
  const [time, ...spent] = figures(item);
  // Its own time would include the wait for a person to pick.
  const longest = attempts.length > 0 && duration(Math.max(...attempts.map((it) => it.seconds)) * 1000);
  return [item.id, [name, reason && h("p.reason", reason)], status, time && (longest || time), ...spent];
}

function stepRow(step, key) {
  const label = [!step.item && h("b", `${step.phase} `), h("code", step.label)];
  const name = h("span", { class: step.item && "nested" }, label);
  const status = pill(step.status === "skipped" ? "idle" : step.status, step.status);
  return [key, name, status, ...figures(step)];
}

function figures({ started_at, finished_at, usage }) {
  const time = started_at && finished_at && duration(Date.parse(finished_at) - Date.parse(started_at));
  return [time, ...spending({ tokens: tokensOf(usage), cost: usage.cost_usd })];
}

const spending = ({ tokens, cost }) => [
  tokens ? h("span.tokens", tokens.toLocaleString("en")) : h("span.none", "–"),
  cost == null ? h("span.none", "–") : money(cost, true),
];
const sumRow = (name, spent) => [name, name, null, null, ...spending(spent)];

function sum(parts) {
  const costs = parts.map((it) => it.usage.cost_usd).filter((cost) => cost != null);
  return {
    tokens: parts.reduce((total, it) => total + tokensOf(it.usage), 0),
    cost: costs.length ? costs.reduce((total, cost) => total + cost) : null,
  };
}

function totals(run, parts) {
  const [total, listed] = [sum([run]), sum(parts)];
  const rest = { tokens: total.tokens - listed.tokens, cost: total.cost && total.cost - listed.cost };
  const other = sumRow("Unfinished steps and resolving conflicts", rest);
  return [...(rest.tokens > 0 || rest.cost > 1e-6 ? [other] : []), sumRow("Total", total)];
}
