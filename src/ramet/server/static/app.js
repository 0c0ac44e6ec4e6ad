// The frame around the pages: sign-in, navigation, theme, keys and the event streams.

import { follow, session } from "./api.js";
import { h, patch } from "./dom.js";
import { homePage, needingYou } from "./home.js";
import { invalidate, isMapping, link, overview, redraw, runs, start, token } from "./live.js";
import { keepLogsAtEnd } from "./logs.js";
import { ago, dot, lineCounts, money, pill, problem, progress, runLink } from "./parts.js";
import { nameOf, stateOf, worktreeLink } from "./parts.js";
import { runPage } from "./run.js";
import { worktreePage } from "./worktree.js";

const KEPT_EVENTS = 100;
const UNLISTED_EVENTS = ["run.usage", "run.worktree", "run.step", "worktree.prune", "landing.operation"];
const root = document.documentElement;
const activity = [];
let connected = false;
let menuOpen = false;
let streams;

function draw() {
  if (!session.token) document.title = "Sign in · Ramet";
  patch(document.getElementById("app"), session.token ? frame() : [signInPage()]);
  keepLogsAtEnd();
}

function frame() {
  const repository = overview().data?.repository;
  const waiting = needingYou().length;
  const mark = link.lost ? "(stale) " : waiting ? `(${waiting}) ` : "";
  document.title = mark + (repository ? `${repository} · Ramet` : "Ramet");
  token(); // Asked for on every page, so that buttons need not wait for it.
  const menu = { "aria-expanded": String(menuOpen), onclick: () => showMenu(!menuOpen) };
  const other = root.dataset.theme === "dark" ? "Light" : "Dark";
  return [
    h("button.skip", { onclick: () => document.querySelector("main").focus() }, "Skip to content"),
    h(
      "header.top",
      h("button.menu", menu, "Menu", waiting > 0 && h("span.badge", waiting)),
      brand(),
      h("span.repository", repository),
      h(
        "span.connection",
        dot(connected ? "completed" : "paused"),
        connected ? "Live" : link.lost ? "Stale" : "Connecting",
      ),
      h("button.quiet", { onclick: switchTheme }, other, h("span.wide", " theme")),
      h("button.quiet", { onclick: () => session.signOut() }, "Sign out"),
    ),
    link.lost && staleBanner(),
    navigation(waiting),
    h("main", { key: location.hash, tabindex: -1, focus: true, class: link.lost && "is-stale" }, page()),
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

function staleBanner() {
  const since = new Date(link.lost).toLocaleTimeString("en-GB");
  return h(
    "div.stale",
    { role: "alert" },
    h("b", `The server does not answer. This is how things stood at ${since}.`),
    h("span", " Run ", h("code", "ramet serve"), " again, and open the link that it prints."),
  );
}

function navigation(waiting) {
  const entry = (href, ...content) => {
    const current = href === (location.hash || "#/");
    return h("a", { key: href, href, "aria-current": current && "page" }, content);
  };
  const worktree = (it) =>
    entry(
      worktreeLink(it.id),
      dot(it.agent?.state ?? "none"),
      h("span.name", { title: it.name }, nameOf(it)),
      it.agent?.needs_user ? pill(it.agent.state) : it.status?.files > 0 && lineCounts(it.status),
    );
  const worktrees = overview().data?.worktrees.filter((it) => !isMapping(it));
  const run = (it) =>
    entry(
      runLink(it.id),
      dot(stateOf(it)),
      h("span.name", { title: it.name }, it.name),
      it.usage.cost_usd != null && h("span.muted", money(it.usage.cost_usd)),
      h("small", `${it.merged ? "merged" : stateOf(it)} · ${ago(it.created_at)}`),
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
    { "aria-label": "Worktrees and runs", class: menuOpen && "open", onclick: () => showMenu(false) },
    entry("#/", h("span.name", "Overview"), waiting > 0 && h("span.badge", waiting)),
    group("Worktrees", worktrees?.map(worktree), overview().error),
    group("Runs", runs().data?.map(run), runs().error),
    h("p.keys", h("kbd", "j"), h("kbd", "k"), " move ", h("kbd", "t"), " theme"),
  );
}

function showMenu(open) {
  menuOpen = open;
  redraw();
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
    focus: true,
  });
  return h(
    "form.sign-in.card",
    { onsubmit },
    h("h1", brand()),
    h("p.muted", "Open the link that ", h("code", "ramet serve"), " printed. Or paste it here, or a token."),
    session.rejected && problem({ message: "That token is wrong, expired or revoked. A server that restarts prints a new link." }),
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
  const busy = event.target.closest("input, textarea, select, dialog");
  if (busy || event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.key === "t") switchTheme();
  if (event.key === "Escape") showMenu(false);
  if (event.key !== "j" && event.key !== "k") return;
  const links = [...document.querySelectorAll("nav a")];
  const current = links.findIndex((it) => it.hash === (location.hash || "#/"));
  const next = links[current + (event.key === "j" ? 1 : -1)];
  next?.scrollIntoView({ block: "nearest" });
  next?.click();
}

/**
 * A browser allows six connections to a server, so a tab holds its streams only while it shows.
 * A hidden tab keeps its title current by the timers of live.js.
 */
function connect() {
  streams?.abort();
  if (document.hidden || !session.token) return;
  streams = new AbortController();
  const listener = {
    onstate(isOpen) {
      connected = isOpen;
      link.lost = isOpen ? null : (link.lost ?? Date.now());
      if (isOpen) invalidate();
      redraw();
    },
    onevent(event) {
      if (!UNLISTED_EVENTS.includes(event.name)) activity.unshift(event);
      activity.length = Math.min(activity.length, KEPT_EVENTS);
      invalidate((url) => concerns(event, url));
      redraw();
    },
  };
  follow("/overview/events", streams.signal, listener);
  follow("/runs/events", streams.signal, listener);
}

/** Diffs, logs and comparisons are left out: they follow the versions in what is listed here. */
function concerns({ name, payload }, url) {
  if (name === "stream.gap") return true;
  if (url.startsWith("/runs")) {
    const isRecord = /^\/runs(\?|\/[^/]+($|\/items|\/steps))/.test(url);
    const isIts = url.startsWith("/runs?") || url.startsWith(`/runs/${payload.run}`);
    return isRecord && (name.startsWith("run.") ? isIts : !name.startsWith("agent."));
  }
  const withinRun = ["run.item", "run.usage"].includes(name);
  return !withinRun && ["/overview", "/snapshots"].includes(url);
}

function takeTokenFromLink() {
  const secret = new URLSearchParams(location.hash.slice(1)).get("token");
  if (!secret) return false;
  history.replaceState(null, "", location.pathname);
  session.signIn(secret);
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
// Coming back from an editor is when files are most likely to have changed.
addEventListener("focus", () => invalidate((url) => /^\/overview$|\/comments$/.test(url)));
document.addEventListener("visibilitychange", connect);
if (!takeTokenFromLink()) connect();
start(draw);
