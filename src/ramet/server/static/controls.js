// What every action is made of: buttons, dialogs, text boxes and notices.

import { h, patch } from "./dom.js";
import { inPageWords } from "./hints.js";
import { invalidate, link, may, redraw } from "./live.js";
import { problem } from "./parts.js";

const dialog = document.getElementById("dialog");
const notice = document.getElementById("notice");
const pending = new Set();
let noticeTimer;
let openings = 0;

export function announce(text) {
  patch(notice, [h("p", text)]);
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => patch(notice, []), 8000);
}

/** Why something that needs this scope cannot be done now, if so. */
export function obstacle(scope) {
  if (link.lost) return "The server does not answer";
  return may(scope) ? undefined : `Your token lacks ${scope}`;
}

export function button(text, subject, scope, onclick, { kind, unless } = {}) {
  const label = subject ? `${text} ${subject}` : text;
  const title = obstacle(scope) || unless || undefined;
  const disabled = Boolean(title) || pending.has(label);
  const props = { type: "button", class: kind, disabled, title, "aria-label": label };
  return h("button", { ...props, key: label, onclick: () => perform(label, onclick) }, text);
}

/** Run `act` once at a time, and announce what it returns or throws. */
async function perform(label, act) {
  if (pending.has(label)) return;
  const running = act();
  if (!(running instanceof Promise)) return;
  pending.add(label);
  redraw();
  try {
    const text = await running;
    if (text) announce(text);
  } catch (error) {
    announce([error.message, error.hint && inPageWords(error.hint)].filter(Boolean).join(" "));
  }
  pending.delete(label);
  invalidate();
  redraw();
}

/** Ask, then run `act` with the form's values. It returns what to announce. */
export function ask({ title, fields, verb, busyVerb = "Working…", kind = "primary", act }) {
  const key = ++openings;
  const isOpen = () => dialog.open && key === openings;
  let busy = false;

  async function onsubmit(event) {
    event.preventDefault();
    if (busy) return;
    const values = Object.fromEntries(new FormData(event.target));
    busy = true;
    draw();
    try {
      const text = await act(values);
      if (text) announce(text);
      if (isOpen()) dialog.close();
    } catch (error) {
      busy = false;
      if (isOpen()) draw(error);
      else announce(error.message);
    }
    invalidate();
  }

  function draw(error) {
    const close = h("button", { type: "button", onclick: () => dialog.close() }, "Close");
    const props = { class: kind, autofocus: true, "aria-disabled": String(busy) };
    const footer = h("footer", close, h("button", props, busy ? busyVerb : verb));
    const heading = h("h2", { id: "dialog-title" }, title);
    const body = [heading, fields, error && problem(error), footer];
    patch(dialog, [h("form", { key, onsubmit, onkeydown }, body)]);
  }

  function onkeydown(event) {
    if (submits(event)) event.currentTarget.requestSubmit();
  }

  draw();
  dialog.showModal();
}

export const option = (type, name, value, text, checked) =>
  h("label.option", h("input", { type, name, value, checked }), text);

const submits = (event) => event.key === "Enter" && (event.ctrlKey || event.metaKey);

/** What has been typed and not yet sent. It lasts as long as the tab, so it survives a reload. */
export const typed = {
  get: (key) => JSON.parse(sessionStorage.getItem(`ramet.typed.${key}`)),
  set(key, value) {
    if (value === null) sessionStorage.removeItem(`ramet.typed.${key}`);
    else sessionStorage.setItem(`ramet.typed.${key}`, JSON.stringify(value));
    redraw();
  },
};

/** A text box with its button. `send` gets the text, which is cleared once that succeeds. */
export function composer({ key, label, verb, send, cancel, optional, focus, note }) {
  const read = () => typed.get(key) ?? "";
  const unless = !optional && !read().trim() && "Type something first";

  async function submit() {
    const text = read();
    const result = await send(text);
    if (read() === text) typed.set(key, null);
    return result;
  }

  function onkeydown(event) {
    if (event.key === "Escape" && !read().trim()) cancel?.();
    if (submits(event) && (optional || read().trim()) && !obstacle("agents:write")) perform(verb, submit);
  }

  const oninput = (event) => typed.set(key, event.target.value);
  const box = { "aria-label": label, placeholder: label, text: read(), rows: 2, focus };
  return h(
    "div.composer",
    { key },
    h("textarea", { ...box, oninput, onkeydown }),
    h(
      "footer",
      h("span.muted", note),
      cancel && h("button", { onclick: cancel }, "Cancel"),
      button(verb, "", "agents:write", submit, { kind: "primary", unless }),
    ),
  );
}
