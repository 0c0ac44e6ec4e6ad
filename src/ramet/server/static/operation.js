// A worktree's latest merge, check, sync or undo: its progress, its gate's output and its result.

import { undoButton } from "./actions.js";
import { path } from "./api.js";
import { h } from "./dom.js";
import { inPageWords } from "./hints.js";
import { isBusy, now, watch } from "./live.js";
import { terminal } from "./logs.js";
import { ago, card, duration, fileList, pill, tone } from "./parts.js";

const TITLES = { merge: "Merge", check: "Check", sync: "Sync", undo: "Undo" };

/** `known` is the operation as the overview has it. `isGone` says that its worktree is. */
export function operationCard(known, isGone) {
  if (!known) return null;
  const version = known.started_at + known.finished_at;
  const timer = isBusy(known) ? { seconds: 0.7, steady: true } : {};
  const { data } = watch(path`/operations/${known.worktree}`, { ...timer, version });
  const operation = data?.started_at === known.started_at ? data : known;
  const { outcome, lines, output = [], worktree, name, kind } = operation;
  const began = Date.parse(operation.started_at);
  const aside = outcome
    ? [ago(operation.finished_at), pill(outcome.status)]
    : [duration(now() - began), pill("running")];
  const undo = isGone && operation.undoable && undoButton(worktree, name, "landing");
  const steps = h("ol.steps", lines.map((line) => h("li", line)));
  const gate = output.length > 0 && terminal(`${worktree}@${began}`, "The gate's output", output);
  const details = [lines.length > 0 && steps, gate];
  return card(
    TITLES[kind],
    aside,
    outcome ? result(outcome, undo) : !lines.length && h("p.empty", "Starting…"),
    outcome?.ok && gate
      ? [details[0], h("details.more", h("summary", "The gate's output"), gate)]
      : details,
  );
}

function result({ ok, status, message, hint, files, commit, target }, undo) {
  const where = ok && commit && target && [`${target} is at `, h("code", commit.slice(0, 10)), "."];
  return h(
    "div.callout.result",
    { class: ok ? "good" : tone(status), role: ok ? "note" : "alert" },
    h(
      "div",
      h("p", message),
      fileList(files),
      where && h("p.muted", where),
      hint && h("p.muted", inPageWords(hint)),
    ),
    undo,
  );
}
