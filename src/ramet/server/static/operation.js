// A worktree's latest merge, check, sync or undo: its progress, its gate's output and its result.

import { undoButton } from "./actions.js";
import { path, post } from "./api.js";
import { button } from "./controls.js";
import { h } from "./dom.js";
import { inPageWords } from "./hints.js";
import { isBusy, midTurn, now, watch } from "./live.js";
import { terminal } from "./logs.js";
import { ago, card, duration, fileList, pill, tone } from "./parts.js";

const LINES_FOR_AGENT = 80;
const TITLES = { merge: "Merge", check: "Check", sync: "Sync", undo: "Undo" };

/** `known` is the operation as the overview has it. There is no `tree` once that is gone. */
export function operationCard(known, tree) {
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
  const action = tree
    ? handBackButton(tree, operation)
    : operation.undoable && undoButton(worktree, name, "landing");
  const steps = h("ol.steps", lines.map((line) => h("li", line)));
  const gate = output.length > 0 && terminal(`${worktree}@${began}`, "The gate's output", output);
  const progress = lines.length > 0 && steps;
  const folded = (title, content) => content && h("details.more", h("summary", title), content);
  if (!outcome) return card(TITLES[kind], aside, progress || h("p.empty", "Starting…"), gate);
  // After a failure the last step is often a pass on the target alone, which must not lead.
  const details =
    gate && !outcome.ok ? [gate, folded("Steps", progress)] : [progress, folded("The gate's output", gate)];
  return card(TITLES[kind], aside, result(outcome, action), details);
}

/** Gives a failed gate or a conflict to the worktree's agent, unless it has worked since. */
function handBackButton({ id, agent, target }, { kind, outcome, output, finished_at }) {
  const isFault = kind !== "undo" && ["rejected", "failed", "conflict"].includes(outcome?.status);
  if (!isFault || !output || !agent || midTurn(agent) || agent.since > finished_at) return null;
  const lines = output.slice(-LINES_FOR_AGENT).map((line) => line.map(([text]) => text).join(""));
  const task =
    outcome.status === "conflict"
      ? `Merge ${target} into your branch, resolve the conflicts, and commit.`
      : `Find the cause and fix it. The gate tests your work merged with ${target}.`;
  const end = lines.length > 0 && `The end of the gate's output:\n\n${lines.join("\n")}`;
  const text = [outcome.message, task, end].filter(Boolean).join("\n\n");
  const send = () => post(path`/agents/${id}/send`, { text }).then(() => `Sent to ${agent.name}.`);
  return button("Send to the agent", "", "agents:write", send);
}

function result({ ok, status, message, hint, files, commit }, action) {
  const where = status === "landed" && commit && ["Its commit is ", h("code", commit.slice(0, 10)), "."];
  return h(
    "div.callout.result",
    { class: ok ? "good" : tone(status), role: ok ? "note" : "alert" },
    h(
      "div",
      h("p", message),
      !files.every((it) => message.includes(it)) && fileList(files),
      where && h("p.muted", where),
      hint && h("p.muted", inPageWords(hint)),
    ),
    action,
  );
}
