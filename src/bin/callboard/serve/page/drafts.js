// Text that a model is still writing. It is all that the page takes from a run's events: once a reply
// is whole, the journal has it.

/** @import { RunEvent } from "./types.js" */
import { events } from "./api.js";
import { el } from "./dom.js";
import { visible } from "./text.js";

export class Drafts {
  element = el("div", { class: "drafts" });
  /** @type {Map<string, HTMLElement>} By message and type. */
  #passages = new Map();
  /** @type {{ runId: string, stop: AbortController } | undefined} */
  #stream;
  #signal;
  #onProgress;

  /**
   * @param {AbortSignal} signal
   * @param {() => void} onProgress Called when the run's journal may have changed.
   */
  constructor(signal, onProgress) {
    this.#signal = signal;
    this.#onProgress = onProgress;
  }

  /**
   * Follows this run, or none. A hidden tab follows none, since a browser has few connections.
   * @param {string | undefined} runId
   */
  follow(runId) {
    const wanted = document.hidden ? undefined : runId;
    if (wanted === this.#stream?.runId) return;
    this.#stream?.stop.abort();
    this.#clear();
    this.#stream = wanted ? { runId: wanted, stop: new AbortController() } : undefined;
    if (this.#stream) this.#read(this.#stream);
  }

  /** @param {{ runId: string, stop: AbortController }} stream */
  async #read(stream) {
    try {
      for await (const event of events(stream.runId, AbortSignal.any([this.#signal, stream.stop.signal])))
        this.#hear(event);
    } catch {
      // The next call of `follow` connects again.
    }
    if (this.#stream !== stream) return;
    this.#stream = undefined;
    this.#clear();
  }

  /** @param {RunEvent} event */
  #hear({ type, messageId, text = "" }) {
    if (type === "text" || type === "reasoning") {
      const key = `${messageId} ${type}`;
      const passage =
        this.#passages.get(key) ?? this.element.appendChild(el("p", { class: `prose ${type}` }));
      if (!this.#passages.has(key)) this.#onProgress();
      this.#passages.set(key, passage);
      passage.append(...visible(text));
      return;
    }
    // Any other event ends its message's reply, or voids it.
    this.#clear(messageId);
    // A stream that has only a snapshot to give would otherwise be opened again at once.
    if (type !== "snapshot") this.#onProgress();
  }

  /** @param {number} [messageId] */
  #clear(messageId) {
    for (const [key, passage] of this.#passages) {
      if (messageId !== undefined && !key.startsWith(`${messageId} `)) continue;
      passage.remove();
      this.#passages.delete(key);
    }
  }
}
