// A worktree's agent: its latest turns, what it is doing, and the box to reply in.

import { startButton, stopButton } from "./actions.js";
import { path, post } from "./api.js";
import { composer } from "./controls.js";
import { h } from "./dom.js";
import { midTurn, redraw, watch } from "./live.js";
import { terminal } from "./logs.js";
import { ago, card, count, pill } from "./parts.js";

const TURNS_SHOWN = 2;
const LONG_TEXT = 600;
const unfolded = new Set();

export function agentCard(tree) {
  const { agent } = tree;
  if (!agent) {
    const invitation = h("p.muted", "No agent has worked here yet.");
    return card("Agent", null, h("div.invitation", invitation, startButton(tree)));
  }
  const timer = midTurn(agent) ? { seconds: 1.5, steady: agent.state !== "waiting" } : {};
  const { data } = watch(path`/agents/${tree.id}`, { ...timer, version: JSON.stringify(agent) });
  const turns = data?.turns ?? [];
  const hidden = unfolded.has(tree.id) ? 0 : Math.max(0, turns.length - TURNS_SHOWN);
  const earlier = h("button.link", { onclick: () => unfold(tree.id) }, [
    `Show ${count(hidden, "earlier turn")}`,
  ]);
  const isNews = agent.message && agent.state !== "waiting" && agent.message !== turns.at(-1)?.answer;
  const conversation = h(
    "div.turns",
    hidden > 0 && earlier,
    turns.slice(hidden).map((turn) => turnView(tree, turn)),
    data && isNews && said(tree, "latest", agent.name, agent.message, agent.state),
  );
  const lines = (midTurn(agent) && data?.screen) || [];
  const screen = lines.length > 0 && terminal(`agent ${tree.id}`, "Its screen", lines);
  const aside = [
    [agent.name, agent.headless && "headless", ago(agent.since)].filter(Boolean).join(" · "),
    pill(agent.state),
    agent.running && stopButton(tree),
  ];
  return card(
    "Agent",
    aside,
    conversation,
    agent.state === "waiting" && question(tree),
    screen && h("div", { class: !agent.headless && "unwrapped" }, screen),
    reply(tree),
  );
}

function unfold(key) {
  unfolded.add(key);
  redraw();
}

function turnView(tree, { number, prompt, answer, formatted, state }) {
  return h(
    "div.turn",
    { key: number },
    said(tree, `prompt ${number}`, "You", prompt, "mine"),
    answer && said(tree, `answer ${number}`, tree.agent.name, answer, state, formatted),
  );
}

/** The server has read the Markdown, and allows only plain formatting. */
const prose = (node) => (Array.isArray(node) ? h(node[0], node.slice(1).map(prose)) : node);

function said(tree, part, who, text, kind, formatted) {
  const key = `${tree.id} ${part}`;
  const folded = text.length > LONG_TEXT * (kind === "mine" ? 1 : 4) && !unfolded.has(key);
  return h(
    "div.said",
    { class: kind },
    h("b", who),
    h("div.prose", { class: folded && "folded" }, formatted?.map(prose) ?? h("p", text)),
    folded && h("button.link", { onclick: () => unfold(key) }, "Show all"),
  );
}

function question({ agent, name }) {
  const word = /^[\w./-]+$/.test(name) ? name : `'${name.replaceAll("'", "'\\''")}'`;
  const where = ["Only its own terminal takes this answer: ", h("code.command", `ramet attach ${word}`)];
  return h("div.callout.warn", h("p", agent.message ?? "It asks a question."), h("p.muted", where));
}

function reply({ id, agent }) {
  const queued = agent.queued > 0 && `${count(agent.queued, "message")} queued. `;
  return composer({
    key: `reply ${id}`,
    label: "Reply to the agent",
    verb: "Send",
    note: [queued, midTurn(agent) && "It gets your reply once this turn is over."],
    send: (text) => post(path`/agents/${id}/send`, { text }).then(() => {}),
  });
}
