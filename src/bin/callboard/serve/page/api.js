// The server's API. The key is sent as a header, so it is in no URL and no other site can use it.

/** @import { Json, RunEvent } from "./types.js" */
import { parse } from "./json.js";

/** A server that is frozen takes connections and never answers. */
const TIMEOUT_MS = 30_000;
export const NO_ANSWER = "the server does not answer";

export const key = {
  get: () => sessionStorage.getItem("key"),
  /** @param {string} text */
  set: (text) => sessionStorage.setItem("key", text),
  forget: () => sessionStorage.removeItem("key"),
};

export class ApiError extends Error {
  /**
   * @param {number} status 0 if no reply came.
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/**
 * @param {unknown} error
 * @param {number[]} statuses
 */
export const hasStatus = (error, ...statuses) => error instanceof ApiError && statuses.includes(error.status);

/**
 * Whether the server, its store or a proxy on the way is at fault. A write may then have been made.
 * @param {unknown} error
 */
export const isOutage = (error) => hasStatus(error, 0, 502, 503, 504);

/** @param {unknown} error */
export const messageOf = (error) => (error instanceof Error ? error.message : String(error));

/**
 * A path with each `${part}` encoded.
 * @param {TemplateStringsArray} texts
 * @param {string[]} parts
 */
export const path = (texts, ...parts) => String.raw(texts, ...parts.map(encodeURIComponent));

/**
 * `url` with those of `values` that are set as its query.
 * @param {string} url
 * @param {Record<string, string | number | null | undefined>} values
 */
export function withQuery(url, values) {
  const given = Object.entries(values).flatMap(([name, value]) =>
    value === undefined || value === null ? [] : [[name, String(value)]],
  );
  return given.length > 0 ? `${url}?${new URLSearchParams(given)}` : url;
}

/**
 * @param {string} url
 * @param {RequestInit & { headers?: Record<string, string> }} options
 */
const send = (url, options) =>
  fetch(url, {
    ...options,
    cache: "no-store",
    headers: { ...options.headers, authorization: `Bearer ${key.get()}` },
  });

/**
 * @param {string} url
 * @param {RequestInit & { headers?: Record<string, string> }} options
 * @throws {ApiError}
 */
async function exchange(url, options) {
  const signal = AbortSignal.timeout(TIMEOUT_MS);
  let response, text;
  try {
    response = await send(url, { ...options, signal });
    text = await response.text();
  } catch {
    throw new ApiError(0, signal.aborted ? NO_ANSWER : "the server cannot be reached");
  }
  const { ok, status, headers } = response;
  // A proxy's own error is not JSON.
  const body = headers.get("content-type")?.startsWith("application/json") && text ? parse(text) : undefined;
  if (status === 304 || (ok && body !== undefined)) return { status, tag: headers.get("etag"), body };
  throw new ApiError(ok ? 502 : status, body?.error ?? `the way to the server is broken (HTTP ${status})`);
}

/**
 * Something that is read again and again. While it has not changed, the server sends no body.
 * @template T
 */
export class Resource {
  #url;
  /** @type {{ tag: string | null, body: Json } | undefined} */
  #last;

  /** @param {string} url */
  constructor(url) {
    this.#url = url;
  }

  /** @returns {Promise<T>} */
  async read() {
    const last = this.#last;
    /** @type {Record<string, string>} */
    const headers = last?.tag ? { "if-none-match": last.tag } : {};
    const reply = await exchange(this.#url, { headers });
    this.#last = reply.status === 304 ? last : reply;
    return this.#last?.body;
  }
}

/**
 * @param {string} url
 * @returns {Promise<Json>}
 */
export const get = (url) => new Resource(url).read();

/**
 * @param {string} url
 * @param {Json} [value]
 * @param {Record<string, string>} [headers]
 * @returns {Promise<Json>}
 */
export async function post(url, value, headers) {
  const reply = await exchange(url, { method: "POST", body: JSON.stringify(value), headers });
  return reply.body;
}

/** Unlike `randomUUID`, this works on a page that is not served over TLS. */
export function randomId() {
  const bytes = crypto.getRandomValues(new Uint8Array(12));
  return Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
}

/**
 * A run's events from its start, until it ends, the connection is lost or `signal` fires.
 * @param {string} runId
 * @param {AbortSignal} signal
 * @returns {AsyncGenerator<RunEvent>}
 */
export async function* events(runId, signal) {
  const { body } = await send(path`v1/runs/${runId}/events`, { signal });
  if (!body) return;
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let read = await reader.read(); !read.done; read = await reader.read()) {
    const lines = read.value.split("\n");
    lines[0] = rest + lines[0];
    rest = lines.pop() ?? "";
    for (const line of lines) if (line.startsWith("data: ")) yield parse(line.slice("data: ".length));
  }
}
