// The server's API. The key is sent as a header, so it is in no URL and no other site can use it.

import { pause } from "./dom.js";

export const key = {
  get: () => sessionStorage.getItem("key"),
  set: (text) => sessionStorage.setItem("key", text),
  forget: () => sessionStorage.removeItem("key"),
};

/** A path with each `${part}` encoded. */
export const path = (texts, ...parts) => String.raw(texts, ...parts.map(encodeURIComponent));

async function send(url, { headers, ...options } = {}) {
  const response = await fetch(url, {
    ...options,
    cache: "no-store",
    headers: { ...headers, authorization: `Bearer ${key.get()}` },
  });
  if (response.ok) return response;
  const { error = response.statusText } = await response.json().catch(() => ({}));
  throw Object.assign(new Error(error), { status: response.status });
}

/** Keeps the digits of a number too long for JavaScript, such as an id that is up for approval. */
const exact = (_, value, context) =>
  Number.isInteger(value) && !Number.isSafeInteger(value) && context ? JSON.rawJSON(context.source) : value;

export const parse = (text) => JSON.parse(text, exact);

export const get = async (url) => parse(await (await send(url)).text());

/** `body` is JSON text. */
export const post = async (url, body) => (await send(url, { method: "POST", body })).json();

async function* lines(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let read; !(read = await reader.read()).done; ) {
    const parts = read.value.split("\n");
    parts[0] = rest + parts[0];
    rest = parts.pop();
    yield* parts;
  }
}

/** Hands `hear` each of a run's events once, across lost connections, until it ends or `signal` fires. */
export async function follow(runId, signal, hear) {
  let [heard, coming] = ["", ""];
  while (!signal.aborted) {
    try {
      const response = await send(path`v1/runs/${runId}/events`, { signal, headers: { "last-event-id": heard } });
      if (response.status === 204) return;
      for await (const line of lines(response)) {
        if (line.startsWith("id: ")) coming = line.slice(4);
        if (!line.startsWith("data: ")) continue;
        heard = coming;
        hear(parse(line.slice(6)));
      }
    } catch (error) {
      if (error.status < 500) return;
    }
    await pause(1000);
  }
}
