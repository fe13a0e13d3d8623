// Building elements and wording numbers. Strings only ever become text nodes.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value !== false && value != null) element.setAttribute(name, value);
  }
  element.append(...children.flat().filter((child) => child || child === 0));
  return element;
}

export const el = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const byId = (id) => document.getElementById(id);

const shown = new WeakMap();

/** Makes `list` show `items`, leaving alone what has not changed, so that focus and typing last. */
export function sync(list, items, keyOf, draw, redraw = () => {}) {
  const [before, after] = [shown.get(list) ?? new Map(), new Map()];
  for (const item of items) after.set(keyOf(item), before.get(keyOf(item)) ?? draw(item));
  for (const [key, element] of before) if (!after.has(key)) element.remove();
  let next = list.firstChild;
  for (const item of items) {
    const element = after.get(keyOf(item));
    redraw(element, item);
    if (element === next) next = next.nextSibling;
    else list.insertBefore(element, next);
  }
  shown.set(list, after);
}

/** Runs `work` once at a time for `form`, and shows in the form what goes wrong. */
export async function attempt(form, work) {
  if (form.ariaBusy === "true") return;
  const problem = form.querySelector(".problem");
  [form.ariaBusy, problem.textContent] = ["true", ""];
  try {
    await work();
  } catch (error) {
    problem.textContent = error.message;
  } finally {
    form.ariaBusy = "false";
  }
}

export const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

export const badge = (word) => el("span", { class: "badge", "data-state": word }, word.toLowerCase());

/** Spells out the characters that would hide or reorder part of what an approver reads. */
export const plain = (text) =>
  text.replace(/[\u061c\u200b\u200e\u200f\u202a-\u202e\u2060\u2066-\u2069\ufeff]/g,
    (mark) => `\\u${mark.charCodeAt(0).toString(16).padStart(4, "0")}`);

export const block = (value) =>
  el("pre", { tabindex: 0 }, plain(typeof value === "string" ? value : JSON.stringify(value, null, 2)));

export const count = (n, noun) => `${n.toLocaleString()} ${noun}${n === 1 ? "" : "s"}`;

export const tokens = (usage) => count(usage.inputTokens + usage.outputTokens, "token");

export const cost = (usage) =>
  `cost ${usage.cost.toLocaleString(undefined, { maximumSignificantDigits: usage.cost < 1 ? 2 : 6 })}`;

export function duration(ms) {
  if (ms < 1000) return `${ms} ms`;
  if (ms < 120_000) return `${(ms / 1000).toFixed(1)} s`;
  return ms < 7_200_000 ? `${Math.round(ms / 60_000)} min` : `${Math.round(ms / 3_600_000)} h`;
}

export function moment(timestamp) {
  const date = new Date(timestamp);
  const today = date.toDateString() === new Date().toDateString();
  return date.toLocaleString(undefined, { timeStyle: "short", dateStyle: today ? undefined : "medium" });
}
