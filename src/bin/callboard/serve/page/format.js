// Numbers and times in words, in the browser's locale.

/** @import { Usage } from "./types.js" */

const MINUTE = 60_000;
const HOUR = 60 * MINUTE;
const DAY = 24 * HOUR;

/**
 * @param {number} n
 * @param {string} noun
 */
export const count = (n, noun) => `${n.toLocaleString()} ${noun}${n === 1 ? "" : "s"}`;

/** @param {Usage} usage */
export const tokensIn = (usage) => usage.inputTokens + usage.outputTokens;

/**
 * A cost has no sign, since prices may be in any currency.
 * @param {number} cost
 */
export function money(cost) {
  const isSmall = cost > 0 && cost < 0.1;
  const digits = isSmall
    ? { maximumSignificantDigits: 2 }
    : { minimumFractionDigits: 2, maximumFractionDigits: 2 };
  return cost.toLocaleString(undefined, digits);
}

/** @param {number} ms */
export function duration(ms) {
  if (ms < 1000) return `${Math.round(ms)} ms`;
  if (ms < 2 * MINUTE) return `${(ms / 1000).toFixed(ms < 10_000 ? 1 : 0)} s`;
  if (ms < 2 * HOUR) return `${Math.round(ms / MINUTE)} min`;
  return ms < 2 * DAY ? `${Math.round(ms / HOUR)} h` : count(Math.round(ms / DAY), "day");
}

/**
 * @param {string | number} timestamp
 * @param {Intl.DateTimeFormatOptions} [more]
 */
export function moment(timestamp, more) {
  const date = new Date(timestamp);
  const year = date.getFullYear() === new Date().getFullYear() ? undefined : "numeric";
  return date.toLocaleString(undefined, {
    year,
    month: "short",
    day: "numeric",
    hour: "numeric",
    minute: "2-digit",
    ...more,
  });
}

/** @param {string} text */
export const capitalised = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/**
 * @param {string} text
 * @param {number} length
 */
export const clipped = (text, length) => (text.length > length ? `${text.slice(0, length - 1)}…` : text);

/** @param {(string | false | null | undefined)[]} parts */
export const dotted = (...parts) => parts.filter(Boolean).join(" · ");
