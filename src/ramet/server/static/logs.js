// One of a run's logs, growing as it is written.

import { get, path } from "./api.js";
import { h } from "./dom.js";
import { watch } from "./live.js";
import { card, empty, loaded } from "./parts.js";

const KEPT_CHARACTERS = 400_000;
const TERMINAL_CODES = /\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\))/g;
let pinnedToEnd = true;

/** `choice` is a log's name, an item's id for its newest log, or nothing for the default. */
export function logCard(run, choice, choose, subject) {
  const seconds = run.status === "running" ? 0.7 : 10;
  const listing = watch(path`/runs/${run.id}/logs`, seconds);
  const names = (listing.data ?? []).map((log) => log.name);
  const name = pick(run, names, choice);
  if (!name)
    return card(
      "Log",
      null,
      loaded(listing, () => empty("Nothing is logged here yet.")),
    );

  const sorted = [...names].sort((a, b) => a.localeCompare(b, "en", { numeric: true }));
  const picker = h(
    "select",
    { "aria-label": "Which log", onchange: (event) => choose(event.target.value) },
    sorted.map((it) => h("option", { key: it, value: it, selected: it === name }, it)),
  );
  const log = watch(path`/runs/${run.id}/logs/${name}`, seconds, readMore);
  const view = ({ text, cut }) =>
    h(
      "pre.log",
      { key: name, tabindex: 0, "aria-label": name, onscroll },
      cut && h("span.muted", "… For the start, see: ramet runs logs\n"),
      text.replace(TERMINAL_CODES, ""),
    );
  return card("Log", [h("code.subject", subject), picker], loaded(log, view));
}

/** Call after drawing. */
export function keepLogAtEnd() {
  const log = document.querySelector(".log");
  if (!log) pinnedToEnd = true;
  else if (pinnedToEnd) log.scrollTop = log.scrollHeight;
}

function onscroll({ target }) {
  pinnedToEnd = target.scrollTop + target.clientHeight >= target.scrollHeight - 24;
}

function pick(run, names, choice) {
  if (names.includes(choice)) return choice;
  // An agent's raw transcript lies beside its step's log, and shows only when it is chosen.
  const ofSteps = names.filter((name) => name !== "run.log" && name.endsWith(".log"));
  if (choice) return ofSteps.findLast((name) => name.startsWith(`${choice}/`));
  // A map's items all write at once, so following the newest log would only flicker.
  const newest = run.mode === "mapreduce" ? undefined : ofSteps.at(-1);
  return newest ?? names.find((name) => name === "run.log");
}

async function readMore(url, earlier) {
  const part = await get(`${url}?offset=${earlier?.next ?? -KEPT_CHARACTERS}`);
  const continues = earlier?.next === part.offset;
  const text = (continues ? earlier.text : "") + part.text;
  const fellBehind = part.size - part.next_offset > KEPT_CHARACTERS;
  return {
    text: text.slice(-KEPT_CHARACTERS),
    cut: (continues ? earlier.cut : part.offset > 0) || text.length > KEPT_CHARACTERS,
    next: fellBehind ? undefined : part.next_offset,
  };
}
