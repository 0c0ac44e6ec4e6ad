// The attempts at one item, side by side.

import { answerButton, restoreButton } from "./actions.js";
import { path } from "./api.js";
import { diffCard } from "./diff.js";
import { h } from "./dom.js";
import { card, compact, count, duration, lineCounts, money, pill, tokensOf } from "./parts.js";

/** Those of the item that the run asks about, or else of the selected one, or else of the first. */
export function attemptsCard(run, items, view) {
  const choices = run.question?.kind === "pick" ? run.question.choices : [];
  const first =
    run.attempts.find((it) => choices.includes(it.name)) ??
    run.attempts.find((it) => it.item === view.item) ??
    run.attempts[0];
  const item = items.find((it) => it.id === first.item);
  const attempts = run.attempts.filter((it) => it.item === first.item);
  const compared = attempts.find((it) => it.name === view.attempt);

  function column(attempt) {
    const { name, rival, agent, status, chosen, reason, gate, gate_log, score, usage } = attempt;
    const size = { insertions: attempt.added, deletions: attempt.removed, files: attempt.files };
    const output = h("button.link", { onclick: () => view.select(item, gate_log) }, "failed: see why");
    const facts = [
      ["Gate", gate_log ? output : (gate ?? "–")],
      attempts.some((it) => it.score != null) && ["Score", score ?? "–"],
      ["Changes", [attempt.added + attempt.removed > 0 && `${count(attempt.files, "file")} `, lineCounts(size)]],
      ["Time", duration(attempt.seconds * 1000)],
      ["Tokens", compact(tokensOf(usage))],
      ["Cost", money(usage.cost_usd)],
    ];
    const shown = attempt === compared;
    const toggle = () => view.set({ attempt: shown ? null : name });
    return h(
      "article.attempt",
      { key: name, class: chosen && "chosen", "aria-label": `Attempt ${rival}` },
      h("header", h("b", `Attempt ${rival}`), h("span.muted", agent), pill(chosen ? "chosen" : status)),
      h("dl", facts.filter(Boolean).map(([label, value]) => [h("dt", label), h("dd", value)])),
      h("p.reason", reason),
      h(
        "footer",
        attempt.head && h("button", { onclick: toggle, "aria-pressed": String(shown) }, "Changes"),
        choices.includes(name) && answerButton(run, name, "Pick", "primary"),
        !choices.length && !chosen && attempt.snapshot && restoreButton({ id: attempt.snapshot, name }),
      ),
    );
  }

  const subject = items.length > 1 && `of ${item?.label}; select an item for its own`;
  return [
    card("Attempts", subject, h("div.attempts", attempts.map(column))),
    compared &&
      diffCard({
        title: `Changes of attempt ${compared.rival}`,
        url: path`/runs/${run.id}/changes?attempt=${compared.name}`,
        version: compared.head,
        nothing: "It changed nothing.",
      }),
  ];
}
