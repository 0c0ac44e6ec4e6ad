// A plan as a graph: each task stands to the right of all that it waits for.

import { h } from "./dom.js";
import { statusOf, titleOf } from "./items.js";
import { dot, money, tone } from "./parts.js";

const [WIDTH, HEIGHT, GAP_X, GAP_Y] = [196, 62, 44, 12];

export function planGraph(run, items, selectedId, select) {
  const byId = new Map(items.map((item) => [item.id, item]));
  const before = (item) => [...item.needs, ...item.after].map((id) => byId.get(id));
  const places = layOut(items, before);
  const corner = (item) => {
    const [column, row] = places.get(item);
    return [column * (WIDTH + GAP_X), row * (HEIGHT + GAP_Y)];
  };

  function edge(from, to) {
    const [[left, top], [x, bottom]] = [corner(from), corner(to)];
    const [start, y1, y2] = [left + WIDTH, top + HEIGHT / 2, bottom + HEIGHT / 2];
    const bend = x - GAP_X / 2;
    const kind = [tone(from.status), !to.needs.includes(from.id) && "loose"].filter(Boolean);
    const d = `M${start} ${y1}H${x - GAP_X}C${bend} ${y1} ${bend} ${y2} ${x} ${y2}`;
    return h("path", { d, class: kind.join(" ") });
  }

  function node(item) {
    const [x, y] = corner(item);
    const waits = before(item).map((it) => it.task ?? it.label);
    const label = `${titleOf(item)}: ${statusOf(item)}${waits.length ? `, after ${waits.join(", ")}` : ""}`;
    const cost = item.usage.cost_usd != null && ` · ${money(item.usage.cost_usd)}`;
    return h(
      "button.task",
      {
        key: item.id,
        class: tone(item.status),
        style: `left: ${x}px; top: ${y}px; width: ${WIDTH}px; height: ${HEIGHT}px`,
        title: label,
        "aria-label": label,
        "aria-pressed": String(item.id === selectedId),
        onclick: () => select(item),
      },
      h("span.title", titleOf(item)),
      h("span.state", dot(item.status), statusOf(item), cost),
    );
  }

  const extent = (axis) => items.reduce((most, it) => Math.max(most, corner(it)[axis]), 0);
  const [width, height] = [extent(0) + WIDTH, extent(1) + HEIGHT];
  const edges = items.flatMap((item) => before(item).map((from) => edge(from, item)));
  const lines = h("svg", { width, height, "aria-hidden": "true" }, edges);
  const style = `width: ${width}px; height: ${height}px`;
  return h("div.plan", h("div.graph", { style }, lines, items.map(node)));
}

/** A column and a row for each item. Within a column, items follow the rows that they wait for. */
function layOut(items, before) {
  const places = new Map();
  let rest = items;
  for (let column = 0; rest.length; column += 1) {
    const ready = rest.filter((item) => before(item).every((it) => places.has(it)));
    const pull = (item) => Math.min(...before(item).map((it) => places.get(it)[1]), items.length);
    const ordered = (ready.length ? ready.sort((a, b) => pull(a) - pull(b)) : rest);
    ordered.forEach((item, row) => places.set(item, [column, row]));
    rest = rest.filter((item) => !places.has(item));
  }
  return places;
}
