// The frame around the pages: sign-in, navigation, theme, keys and the event streams.

import { follow, session } from "./api.js";
import { h, patch } from "./dom.js";
import { homePage } from "./home.js";
import { invalidate, overview, redraw, runs, start } from "./live.js";
import { keepLogAtEnd } from "./logs.js";
import { ago, dot, lineCounts, money, problem, progress, runLink, worktreeLink } from "./parts.js";
import { runPage } from "./run.js";
import { worktreePage } from "./worktree.js";

const KEPT_EVENTS = 100;
const UNLISTED_EVENTS = ["run.usage", "run.worktree", "worktree.prune"];
const root = document.documentElement;
const activity = [];
let connected = false;
let streams;

function draw() {
  patch(document.getElementById("app"), session.token ? frame() : [signInPage()]);
  keepLogAtEnd();
}

function frame() {
  const repository = overview().data?.repository;
  document.title = repository ? `${repository} · Ramet` : "Ramet";
  const other = root.dataset.theme === "dark" ? "Light" : "Dark";
  return [
    h("button.skip", { onclick: () => document.querySelector("main").focus() }, "Skip to content"),
    h(
      "header.top",
      brand(),
      h("span.repository", repository),
      h(
        "span.connection",
        dot(connected ? "completed" : "paused"),
        connected ? "Live" : "Reconnecting",
      ),
      h("button.quiet", { onclick: switchTheme }, `${other} theme`),
      h("button.quiet", { onclick: () => session.signOut() }, "Sign out"),
    ),
    navigation(),
    h("main", { key: location.hash, tabindex: -1 }, page()),
  ];
}

const brand = () => h("span.brand", h("img", { src: "/static/icon.svg", alt: "" }), "Ramet");

function page() {
  const [, section, id] = location.hash.split("/");
  const name = new URLSearchParams(`id=${id ?? ""}`).get("id");
  if (section === "runs" && name) return runPage(name);
  if (section === "worktrees" && name) return worktreePage(name);
  return homePage(activity);
}

function navigation() {
  const link = (href, ...content) => {
    const current = href === (location.hash || "#/");
    return h("a", { key: href, href, "aria-current": current && "page" }, content);
  };
  const worktree = (tree) =>
    link(worktreeLink(tree.id), h("span.name", tree.name), tree.status && lineCounts(tree.status));
  const run = (it) =>
    link(
      runLink(it.id),
      dot(it.status),
      h("span.name", it.name),
      it.usage.cost_usd != null && h("span.muted", money(it.usage.cost_usd)),
      h("small", `${it.merged ? "merged" : it.status} · ${ago(it.created_at)}`),
      it.status === "running" && it.items.total > 0 && progress(it.items),
    );
  const group = (title, entries, error) => [
    h("h2", title),
    h(
      "div",
      entries?.length ? entries : h("p.muted", error?.message ?? (entries ? "None yet" : "…")),
    ),
  ];
  return h(
    "nav",
    { "aria-label": "Worktrees and runs" },
    link("#/", h("span.name", "Overview")),
    group("Worktrees", overview().data?.worktrees.map(worktree), overview().error),
    group("Runs", runs().data?.map(run), runs().error),
    h("p.keys", h("kbd", "j"), h("kbd", "k"), " move ", h("kbd", "t"), " theme"),
  );
}

function signInPage() {
  function onsubmit(event) {
    event.preventDefault();
    session.signIn(new FormData(event.target).get("token"));
  }
  const input = h("input", {
    name: "token",
    type: "password",
    autocomplete: "off",
    required: true,
    autofocus: true,
  });
  return h(
    "form.sign-in.card",
    { onsubmit },
    h("h1", brand()),
    h("p.muted", "Open the link that ", h("code", "ramet serve"), " printed, or paste a token."),
    session.rejected && problem({ message: "That token is wrong, expired or revoked." }),
    h("label.field", "Token", input),
    h("button.primary", "Sign in"),
  );
}

function switchTheme() {
  root.dataset.theme = root.dataset.theme === "dark" ? "light" : "dark";
  localStorage.setItem("ramet.theme", root.dataset.theme);
  redraw();
}

function onkeydown(event) {
  const busy = event.target.closest("input, select, dialog");
  if (busy || event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.key === "t") switchTheme();
  if (event.key !== "j" && event.key !== "k") return;
  const links = [...document.querySelectorAll("nav a")];
  const current = links.findIndex((link) => link.hash === (location.hash || "#/"));
  const next = links[current + (event.key === "j" ? 1 : -1)];
  next?.focus();
  next?.click();
}

/** A browser allows six connections to a server, so a tab holds its streams only while it shows. */
function connect() {
  streams?.abort();
  if (document.hidden || !session.token) return;
  streams = new AbortController();
  const listener = {
    onstate(isOpen) {
      connected = isOpen;
      if (isOpen) invalidate();
      redraw();
    },
    onevent(event) {
      if (!UNLISTED_EVENTS.includes(event.name)) activity.unshift(event);
      activity.length = Math.min(activity.length, KEPT_EVENTS);
      const withinRun = event.name.startsWith("run.") && event.name !== "run.end";
      invalidate((url) => !withinRun || url.startsWith("/runs"));
      redraw();
    },
  };
  follow("/worktrees/events", streams.signal, listener);
  follow("/runs/events", streams.signal, listener);
}

function takeTokenFromLink() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (!token) return false;
  history.replaceState(null, "", location.pathname);
  session.signIn(token);
  return true;
}

const prefersDark = matchMedia("(prefers-color-scheme: dark)").matches;
root.dataset.theme = localStorage.getItem("ramet.theme") ?? (prefersDark ? "dark" : "light");
session.onchange = () => {
  connect();
  invalidate();
  redraw();
};
addEventListener("keydown", onkeydown);
addEventListener("hashchange", () => takeTokenFromLink() || redraw());
document.addEventListener("visibilitychange", connect);
if (!takeTokenFromLink()) connect();
start(draw);
