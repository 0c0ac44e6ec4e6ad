// The buttons that change something, and their dialogs.

import { get, path, post } from "./api.js";
import { ask, button, option, typed } from "./controls.js";
import { h } from "./dom.js";
import { isBusy, isMapping, midTurn, overview, runOf, trees } from "./live.js";
import { fileList, nameOf, runLink, worktreeLink } from "./parts.js";

const field = (label, control) => h("label.field", label, control);

/** While its run is going, a worktree can be neither merged nor discarded. */
export function worktreeActions(tree, { brief } = {}) {
  const run = runOf(tree);
  if (run?.status === "running") return cancelButton(run);
  const busy = isBusy(tree.operation) && `Its ${tree.operation.kind} is still running`;
  const unless = busy || (midTurn(tree.agent) && "Its agent is in the middle of a turn");
  if (isMapping(tree)) return discardButton(tree, unless); // Its page says how to resume it.
  const merge = mergeButton(tree, unless, !brief && "primary");
  if (brief) return [discardButton(tree, unless), merge];
  return [
    discardButton(tree, unless),
    tree.undoable && undoButton(tree.id, tree.name, tree.undoable, unless),
    button("Sync", tree.name, "worktrees:write", () => operate(tree.id, "sync"), { unless }),
    button("Check", tree.name, "worktrees:merge", () => operate(tree.id, "check"), {
      unless: busy,
    }),
    merge,
  ];
}

/** Start it in the background, and go where its progress shows. */
async function operate(id, kind, body) {
  const started = await post(path`/operations/${id}/${kind}`, body);
  if (!document.querySelector("main [data-run]")) location.hash = worktreeLink(started.worktree);
}

function mergeButton(tree, unless, kind) {
  const strategies = h(
    "fieldset",
    h("legend", "Strategy"),
    option("radio", "strategy", "", "As configured", true),
    option("radio", "strategy", "merge", "Merge"),
    option("radio", "strategy", "squash", "Squash"),
    option("radio", "strategy", "rebase", "Rebase"),
  );
  const dirty = Boolean(tree.status?.dirty) && !tree.run;
  const onclick = () =>
    ask({
      title: tree.target ? `Merge ${nameOf(tree)} into ${tree.target}?` : `Merge ${nameOf(tree)}?`,
      fields: [
        h("p.muted", "If the repository has a gate, the work lands only when it passes."),
        !tree.target && field("Into branch", h("input", { name: "into", required: true })),
        strategies,
        field("Commit message (optional)", h("input", { name: "message", autocomplete: "off" })),
        option("checkbox", "commit", "on", "Commit uncommitted changes first", dirty),
        option("checkbox", "keep", "on", "Keep the worktree"),
      ],
      verb: "Merge",
      act: ({ strategy, into, message, commit, keep }) =>
        operate(tree.id, "merge", {
          strategy: strategy || null,
          into,
          message: message.trim() || null,
          commit: Boolean(commit),
          keep: Boolean(keep),
        }),
    });
  return button("Merge", tree.name, "worktrees:merge", onclick, { kind, unless });
}

export function undoButton(id, name, what, unless) {
  const effect = {
    landing: "Its work is taken off the target again, and its worktree comes back.",
    sync: "Its branch goes back to where it was before the sync.",
  };
  const onclick = () =>
    ask({
      title: `Undo the ${what} of ${name}?`,
      fields: h("p.muted", effect[what]),
      verb: "Undo",
      kind: "danger",
      act: () => operate(id, "undo"),
    });
  return button(`Undo ${what}`, `of ${name}`, "worktrees:merge", onclick, { unless });
}

function discardButton(tree, unless) {
  async function onclick() {
    const { folders } = JSON.parse(await get(path`/worktrees/${tree.id}/not-saved`));
    ask({
      title: `Discard ${nameOf(tree)}?`,
      fields: [
        h("p.muted", "Its commits and files go into a snapshot first, which you can restore."),
        folders.length > 0 &&
          h("div.callout.warn", h("p", "These are not saved, since they can be rebuilt:"), [
            fileList(folders),
          ]),
      ],
      verb: "Discard",
      kind: "danger",
      async act() {
        const { snapshot } = await post(path`/worktrees/${tree.id}/discard`);
        if (location.hash === worktreeLink(tree.id)) location.hash = "#/";
        return `Discarded ${tree.name}.${snapshot ? " You can restore it from Snapshots." : ""}`;
      },
    });
  }
  return button("Discard", tree.name, "worktrees:write", onclick, { unless });
}

export function restoreButton({ id, name }, text = "Restore") {
  const onclick = () =>
    ask({
      title: `Restore ${name}?`,
      fields: h("p.muted", "This makes a worktree with the snapshot's commits and files."),
      verb: "Restore",
      async act() {
        const tree = await post(path`/worktrees/${id}/restore`);
        location.hash = worktreeLink(tree.id);
        return `Restored ${name} as ${tree.run_id}.`;
      },
    });
  return button(text, name, "worktrees:write", onclick);
}

export function cancelButton(run) {
  const resume = h("code.command", `ramet resume ${run.id}`);
  const onclick = () =>
    ask({
      title: `Cancel ${run.name}?`,
      fields: h("p.muted", "Its work is kept. To go on later, run this in a terminal: ", resume),
      verb: "Cancel run",
      kind: "danger",
      async act() {
        await post(path`/runs/${run.id}/cancel`);
        return `Asked ${run.name} to stop.`;
      },
    });
  return button("Cancel", run.name, "runs:cancel", onclick);
}

export function answerButton(run, choice, text, kind) {
  async function onclick() {
    await post(path`/runs/${run.id}/answer`, { question: run.question.id, choice });
    location.hash = runLink(run.id);
  }
  const subject = run.question.kind === "pick" ? choice : run.name;
  return button(text, subject, "agents:write", onclick, { kind });
}

/** In a new worktree, or in `tree`. */
export function startButton(tree) {
  const agents = (overview().data?.agents ?? []).map((name) => h("option", name));
  const name = { name: "name", required: true, autofocus: true, placeholder: "fix-login" };
  // A prompt takes a while to write, so it outlasts a dialog that was closed by mistake.
  const key = `prompt ${tree?.id ?? ""}`;
  const oninput = (event) => typed.set(key, event.target.value);
  const prompt = { name: "prompt", required: true, autofocus: true, rows: 6, oninput };
  const onclick = () =>
    ask({
      title: tree ? `Start an agent in ${tree.name}` : "Start an agent in a new worktree",
      fields: [
        !tree && field("Name", h("input", { ...name, autocomplete: "off" })),
        field("Prompt", h("textarea", { ...prompt, text: typed.get(key) })),
        field("Agent", h("select", { name: "agent" }, agents)),
        option("checkbox", "headless", "on", "Headless: it runs commands without asking"),
      ],
      verb: "Start",
      busyVerb: "Setting up…",
      async act(values) {
        const name = tree?.id ?? values.name.trim();
        if (!tree && trees().some((it) => it.name === name)) {
          throw new Error(`The worktree ${name} exists. Choose another name, or go on from its page.`);
        }
        const started = await post("/agents", { ...values, name, headless: Boolean(values.headless) });
        typed.set(key, null);
        location.hash = worktreeLink(started.id);
      },
    });
  const subject = tree && `in ${tree.name}`;
  return button("Start agent", subject, "agents:write", onclick, { kind: !tree && "primary" });
}

export function stopButton(tree) {
  async function onclick() {
    await post(path`/agents/${tree.id}/stop`);
    return `Stopped the agent in ${tree.name}. A reply resumes it.`;
  }
  return button("Stop", `the agent in ${tree.name}`, "agents:write", onclick);
}
