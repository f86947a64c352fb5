// Requests to the server, and event streams that reconnect automatically.

import { rendered } from "./messages.js";
import { authorization } from "./token.js";

const SILENCE_MS = 40_000; // The server sends a keep-alive every 15 s.
const LONGEST_RETRY_MS = 5_000;

export class ApiError extends Error {
  constructor({ message, status = "UNAVAILABLE", details = [] }) {
    super(message);
    this.status = status;
    this.reason = details[0]?.reason ?? status;
  }
}

export function address(path, query) {
  const given = Object.entries(query).filter(([, value]) => value !== "" && value !== undefined);
  return `${path}?${new URLSearchParams(given)}`;
}

export async function send(url, options = {}) {
  const headers = { ...authorization(), ...options.headers };
  const response = await fetch(url, { ...options, headers }).catch(() => {
    throw new ApiError({ message: "Shiftboss cannot be reached. Try again when it is back." });
  });
  if (response.ok) return response;
  const body = await response.json().catch(() => ({}));
  throw new ApiError(body.error ?? { message: `The server answered with ${response.status}.` });
}

export async function call(url, method = "GET", body = undefined) {
  const headers = { accept: "application/json", "content-type": "application/json" };
  return (await send(url, { method, headers, body: JSON.stringify(body) })).json();
}

const outages = new Map();

/** Shows one source's error in the banner at the top of the page. An empty text clears it. */
export function showOutage(source, text) {
  if (text) outages.set(source, text);
  else outages.delete(source);
  document.getElementById("outage").replaceChildren(rendered([...new Set(outages.values())].join(" ")));
}

async function* events(response, onBytes) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let read; !(read = await reader.read()).done; ) {
    onBytes();
    const blocks = (rest + read.value).split("\n\n");
    rest = blocks.pop();
    for (const block of blocks) {
      const start = block.indexOf("data: ");
      if (start < 0) continue;
      const event = JSON.parse(block.slice(start + "data: ".length));
      if (event.error) throw new ApiError(event.error);
      yield event;
    }
  }
}

/**
 * A stream of events. It disconnects while the page is hidden, since a browser has only six
 * connections to a server for all its tabs.
 */
export class Stream {
  #attempt = null;
  #timer = 0;
  #failures = 0;

  /** `onError` returns true if it will restart the stream itself. */
  constructor(url, onEvent, onError = () => false) {
    Object.assign(this, { url, onEvent, onError });
    document.addEventListener("visibilitychange", () => this.restart());
    addEventListener("online", () => this.restart());
    addEventListener("offline", () => this.restart());
    addEventListener("pagehide", () => this.stop());
    addEventListener("pageshow", (event) => event.persisted && this.restart());
  }

  stop() {
    clearTimeout(this.#timer);
    this.#attempt?.abort();
    this.#attempt = null;
  }

  async restart() {
    this.stop();
    if (document.hidden) return;
    const attempt = (this.#attempt = new AbortController());
    const expectMore = () => {
      clearTimeout(this.#timer);
      this.#timer = setTimeout(() => attempt.abort(), SILENCE_MS);
    };
    let error = null;
    try {
      expectMore();
      const options = { headers: { accept: "text/event-stream" }, signal: attempt.signal };
      for await (const event of events(await send(this.url(), options), expectMore)) {
        if (attempt !== this.#attempt) return;
        this.#failures = 0;
        showOutage(this, "");
        try {
          this.onEvent(event);
        } catch (fault) {
          reportError(fault); // A bug in the handler is no reason to reconnect.
        }
      }
    } catch (caught) {
      error = caught;
    }
    if (attempt === this.#attempt) this.#recover(error);
  }

  #recover(error) {
    this.stop();
    if (error?.status === "UNAUTHENTICATED") return location.reload();
    if (error instanceof ApiError && this.onError(error)) return;
    const explained = error instanceof ApiError && !["UNAVAILABLE", "GATEWAY_STOPPING"].includes(error.reason);
    showOutage(this, explained ? error.message : "Connection lost. Reconnecting…");
    const delay = Math.min(250 * 2 ** this.#failures++, LONGEST_RETRY_MS);
    this.#timer = setTimeout(() => this.restart(), delay);
  }
}
