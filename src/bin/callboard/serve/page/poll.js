// Keeping a screen current, and saying in place what goes wrong.

import { hasStatus, isOutage, messageOf } from "./api.js";
import { el } from "./dom.js";
import { capitalised } from "./format.js";

const INTERVAL_MS = 2000;
const INTERVAL_WHILE_HIDDEN_MS = 20_000;
/** However often a poll is woken, it rests this long between two turns. */
const REST_MS = 200;

/**
 * Calls `work` now and then, never twice at once, until `signal` fires.
 * @param {AbortSignal} signal
 * @param {() => Promise<unknown>} work
 * @returns {() => void} Asks for the next turn without delay.
 */
export function poll(signal, work) {
  let wake = () => {};
  const loop = async () => {
    while (!signal.aborted) {
      const woken = new Promise((resolve) => (wake = () => resolve(undefined)));
      await work();
      await sleep(REST_MS);
      await Promise.race([woken, sleep(document.hidden ? INTERVAL_WHILE_HIDDEN_MS : INTERVAL_MS)]);
    }
  };
  document.addEventListener("visibilitychange", () => wake(), { signal });
  // Its caller has the result before the first turn.
  queueMicrotask(loop);
  return () => wake();
}

/** @param {number} ms */
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** @param {unknown} error */
export const sentence = (error) => capitalised(messageOf(error)).replace(/\.?$/, ".");

/** The line in which a screen or a form says what went wrong. */
export class Problem {
  element = el("p", { class: "problem", role: "alert" });
  #isBusy = false;

  /** Takes back what was said of an outage, once it is over. */
  static clearOutages() {
    for (const line of document.querySelectorAll(".problem.outage")) line.textContent = "";
  }

  clear() {
    this.element.textContent = "";
  }

  /**
   * Runs what a person asked for, unless it is under way already.
   * @param {() => Promise<unknown>} work
   * @param {string} adviceInOutage
   */
  async attempt(work, adviceInOutage = "Try again.") {
    if (this.#isBusy) return;
    this.#isBusy = true;
    this.clear();
    try {
      await work();
    } catch (error) {
      this.element.classList.toggle("outage", isOutage(error));
      this.element.textContent = isOutage(error) ? `${sentence(error)} ${adviceInOutage}` : sentence(error);
    } finally {
      this.#isBusy = false;
    }
  }

  /**
   * Polls `work`. An outage or a refused key is left for the whole page to tell.
   * @param {AbortSignal} signal
   * @param {() => Promise<unknown>} work
   */
  poll(signal, work) {
    return poll(signal, async () => {
      try {
        await work();
        this.clear();
      } catch (error) {
        if (!isOutage(error) && !hasStatus(error, 401)) this.element.textContent = sentence(error);
      }
    });
  }
}
