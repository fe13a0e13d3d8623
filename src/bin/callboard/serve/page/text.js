// Showing what callers, models and tools wrote: all of it, once, and without escapes.

/** @import { Json } from "./types.js" */
/** @import { Child } from "./dom.js" */
import { el } from "./dom.js";
import { count, dotted } from "./format.js";
import { asText, isObject } from "./json.js";

/** Characters that do not show, or that reorder their neighbours. */
const UNSEEN = String.raw`(?![\t\n]|\r\n)[\p{Cc}\p{Cf}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}]`;
/** The selector and the joiner that are part of an emoji. */
const IN_EMOJI = String.raw`(?<=\p{Emoji})\ufe0f|(?<=[\p{ExtPict}\p{EMod}]\ufe0f?)\u200d(?=\p{ExtPict})`;
const HIDDEN = new RegExp(`((?:(?!${IN_EMOJI})${UNSEEN})+)`, "u");

const FIRST_TAG = 0xe0000;
const MOST_NAMED = 4;
const LONG_TEXT = 500;
const MANY_LINES = 12;
const DEEPEST_LIST = 4;

/**
 * Tag characters spell ASCII that only a model reads, so they are put as that text.
 * @param {string} hidden
 */
function spellOut(hidden) {
  const codes = [...hidden].map((character) => character.codePointAt(0) ?? 0);
  if (codes.every((code) => code >= FIRST_TAG && code < FIRST_TAG + 0x80)) {
    const ascii = codes.map((code) => String.fromCodePoint(code - FIRST_TAG)).join("");
    return `hidden text: ${ascii.replace(/[^ -~]/g, "")}`;
  }
  const names = codes
    .slice(0, MOST_NAMED)
    .map((code) => `U+${code.toString(16).toUpperCase().padStart(4, "0")}`);
  return names.join(" ") + (codes.length > MOST_NAMED ? ` and ${codes.length - MOST_NAMED} more` : "");
}

/** @param {string} text */
export const hasHidden = (text) => HIDDEN.test(text);

/**
 * `text`, with a mark in place of each stretch of hidden characters.
 * @param {string} text
 */
export const visible = (text) =>
  text
    .split(HIDDEN)
    .map((part, index) => (index % 2 ? el("mark", { title: "Hidden characters" }, spellOut(part)) : part));

/**
 * The same, for a place that takes no elements.
 * @param {string} text
 */
export const visibleText = (text) =>
  text
    .split(HIDDEN)
    .map((part, index) => (index % 2 ? `[${spellOut(part)}]` : part))
    .join("");

/** @param {string} text */
export const prose = (text) => el("p", { class: "prose" }, visible(text));

/**
 * Names and values, side by side.
 * @param {[string, Child][]} rows
 */
export const pairs = (rows) =>
  el(
    "dl",
    {},
    rows.map(([name, value]) => [el("dt", {}, visible(name)), el("dd", {}, value)]),
  );

/**
 * Any JSON value, for reading.
 * @param {Json} value
 * @returns {HTMLElement}
 */
export function drawValue(value, depth = 0) {
  if (typeof value === "string" && value.trim()) {
    const lines = value.split("\n").length;
    if (value.length <= LONG_TEXT && lines <= MANY_LINES) return prose(value);
    // It scrolls, and a phone shows no scroll bar, so its size says that there is more.
    const size = dotted(count(value.length, "character"), lines > 1 && count(lines, "line"));
    return el("div", {}, el("p", { class: "prose scrolls" }, visible(value)), el("small", {}, size));
  }
  const inner = isObject(value) || Array.isArray(value) ? Object.entries(value) : [];
  if (inner.length === 0 || depth === DEEPEST_LIST) return el("code", {}, visible(JSON.stringify(value)));
  if (isObject(value)) return pairs(inner.map(([name, item]) => [name, drawValue(item, depth + 1)]));
  const items = inner.map(([, item]) => el("li", {}, drawValue(item, depth + 1)));
  return el("ol", { class: "items" }, items);
}

/**
 * A value on one line, such as `order 7, amount 49`.
 * @param {Json} value
 */
export function summary(value) {
  if (!isObject(value)) return asText(value);
  const fields = Object.entries(value).map(([name, item]) => `${name} ${asText(item)}`);
  return fields.join(", ");
}
