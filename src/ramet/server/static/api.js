// Requests and event streams. The token travels in a header, never in a cookie: cookies ignore
// ports, and would reach every development server on this machine.

const PREFIX = document.querySelector("meta[name=api-prefix]").content;
const STORED = "ramet.token";

export const session = {
  get token() {
    return sessionStorage.getItem(STORED);
  },
  rejected: false,
  onchange: () => {},
  /** Takes a token, or the whole link that holds one. */
  signIn(text) {
    sessionStorage.setItem(STORED, /#token=([^&\s]+)/.exec(text)?.[1] ?? text.trim());
    this.onchange();
  },
  signOut(rejected = false) {
    sessionStorage.removeItem(STORED);
    this.rejected = rejected;
    this.onchange();
  },
};

/** A path whose interpolated parts stay one segment each. */
export function path(literals, ...parts) {
  return String.raw({ raw: literals }, ...parts.map(encodeURIComponent));
}

async function send(url, { headers, ...options }) {
  const { token } = session;
  const bytes = String.fromCharCode(...new TextEncoder().encode(token ?? ""));
  const response = await fetch(PREFIX + url, {
    ...options,
    headers: { Authorization: `Bearer ${bytes}`, ...headers },
  }).catch(() => {
    throw new Error("The server does not answer.");
  });
  if (response.ok) return response;
  if (response.status === 401 && token && token === session.token) session.signOut(true);
  const body = await response.json().catch(() => ({}));
  throw Object.assign(new Error(`The server answered ${response.status}.`), body, { http: response.status });
}

/** The answer's JSON, as text. */
export async function get(url) {
  return (await send(url, { headers: { "X-Ramet-Untraced": "1" } })).text();
}

export async function post(url, body = {}, method = "POST") {
  const response = await send(url, { method, body: JSON.stringify(body) });
  return response.status === 204 ? null : response.json();
}

/** Follow a stream until `signal` aborts, resuming after each break. */
export async function follow(url, signal, { onevent, onstate }) {
  let lastId = null;
  while (!signal.aborted) {
    try {
      const headers = lastId ? { "Last-Event-ID": lastId } : {};
      const response = await send(url, { headers, signal });
      lastId ??= response.headers.get("Last-Event-ID");
      onstate(true);
      for await (const { id, event, data } of frames(response)) {
        lastId = id ?? lastId;
        if (event) onevent({ id, name: event, ...JSON.parse(data) });
      }
    } catch (error) {
      if (error.http === 401 || error.http === 403) return;
    }
    if (signal.aborted) return;
    onstate(false);
    await new Promise((resolve) => setTimeout(resolve, 1500));
  }
}

async function* frames(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    const blocks = (rest + chunk.value).split("\n\n");
    rest = blocks.pop();
    for (const block of blocks) {
      yield Object.fromEntries(block.split("\n").map((line) => line.split(/: (.*)/s, 2)));
    }
  }
}
