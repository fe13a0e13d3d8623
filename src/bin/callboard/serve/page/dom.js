// Building elements. Strings only ever become text nodes.

/** @typedef {Node | string | false | null | undefined} Leaf */
/** @typedef {Leaf | (Leaf | Leaf[])[]} Child */
/** @typedef {Record<string, string | number | boolean | null | undefined | ((event: any) => unknown)>} Attributes */

/**
 * Replaces the children of `element`, leaving out those that are false or empty.
 * @param {Element} element
 * @param {Child[]} children
 */
export function fill(element, ...children) {
  const fragment = new DocumentFragment();
  for (const child of children.flat(2)) if (child) fragment.append(child);
  element.replaceChildren(fragment);
}

/**
 * A function among the attributes listens for the event of that name.
 * @template {Element} E
 * @param {E} element
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
function build(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value || value === 0 || value === "") element.setAttribute(name, String(value));
  }
  fill(element, ...children);
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} K
 * @param {K} tag
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
export const el = (tag, attributes = {}, ...children) =>
  build(document.createElement(tag), attributes, children);

/**
 * @template {keyof SVGElementTagNameMap} K
 * @param {K} tag
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
export const svg = (tag, attributes = {}, ...children) =>
  build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** @type {WeakMap<Element, string>} */
const drawnFrom = new WeakMap();

/**
 * Fills `element` anew only if `data` has changed. What was focused or unfolded stays so.
 * @param {Element} element
 * @param {unknown} data
 * @param {() => Child} draw
 */
export function redraw(element, data, draw) {
  const text = JSON.stringify([data]);
  if (drawnFrom.get(element) === text) return;
  drawnFrom.set(element, text);
  const stops = () => [...element.querySelectorAll("a"), ...element.querySelectorAll("summary")];
  const focused = stops().findIndex((stop) => stop === document.activeElement);
  const unfolded = [...element.querySelectorAll("details")].map(({ open }) => open);
  fill(element, draw());
  element.querySelectorAll("details").forEach((details, at) => (details.open = unfolded[at] ?? details.open));
  stops()[focused]?.focus({ preventScroll: true });
}

/** @type {WeakMap<Element, Map<string, HTMLLIElement>>} */
const rowsOf = new WeakMap();

/**
 * Makes `list` hold one row for each item. A row is kept for as long as its key is there.
 * @template T
 * @param {Element} list
 * @param {T[]} items
 * @param {(item: T) => string} keyOf
 * @param {(row: HTMLLIElement, item: T) => void} update
 */
export function syncRows(list, items, keyOf, update) {
  const before = rowsOf.get(list) ?? new Map();
  const keys = new Set(items.map(keyOf));
  for (const [key, row] of before) if (!keys.has(key)) row.remove();
  const after = new Map();
  let next = list.firstChild;
  for (const item of items) {
    const row = before.get(keyOf(item)) ?? el("li");
    after.set(keyOf(item), row);
    update(row, item);
    if (row === next) next = row.nextSibling;
    else list.insertBefore(row, next);
  }
  rowsOf.set(list, after);
}

/** @param {Element} element */
export function isOnScreen(element) {
  const { top, bottom } = element.getBoundingClientRect();
  return bottom > 0 && top < innerHeight;
}

/**
 * Hides an element and keeps its room, so that nothing moves when it comes back.
 * @param {HTMLElement} element
 * @param {boolean} isVisible
 */
export function setVisible(element, isVisible) {
  element.classList.toggle("invisible", !isVisible);
}
