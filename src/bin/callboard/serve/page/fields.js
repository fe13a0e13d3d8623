// Form fields for values, from a JSON Schema or from the value that is to be corrected.

/** @import { Json } from "./types.js" */
/** @import { Child } from "./dom.js" */
import { el } from "./dom.js";
import { count } from "./format.js";
import { asText, isObject, parse } from "./json.js";
import { hasHidden, prose, visible, visibleText } from "./text.js";

/**
 * @typedef {object} Field
 * @property {HTMLElement} element
 * @property {() => Json} read Gives `undefined` if nothing is entered, and throws if that is no value.
 */

/** @type {Record<string, string>} */
const INPUT_TYPES = { email: "email", uri: "url", date: "date", "date-time": "datetime-local" };

/**
 * @param {Child} label
 * @param {HTMLElement} control
 * @param {Child} [hint]
 */
export const labelled = (label, control, hint) =>
  el("label", { class: "field" }, el("span", {}, label), control, hint && el("small", {}, hint));

/**
 * @param {string} name
 * @param {string} text
 */
function parseIn(name, text) {
  try {
    return parse(text);
  } catch {
    throw new Error(`the value of ${visibleText(name)} is not a number or other valid JSON`);
  }
}

/**
 * The values that a schema offers, in any of the ways in which MCP's forms list them.
 * @param {Json} schema
 * @returns {{ value: Json, title: string }[] | undefined}
 */
function choicesIn(schema) {
  if (Array.isArray(schema?.enum)) {
    /** @type {Json[]} */
    const values = schema.enum;
    return values.map((value, at) => ({ value, title: asText(schema.enumNames?.[at] ?? value) }));
  }
  const listed = schema?.oneOf ?? schema?.anyOf;
  if (!Array.isArray(listed) || !listed.every((choice) => isObject(choice) && "const" in choice))
    return undefined;
  return listed.map((choice) => ({ value: choice.const, title: asText(choice.title ?? choice.const) }));
}

/**
 * The control for a schema that is no object and no list of choices.
 * @param {string} name
 * @param {Json} schema
 * @param {boolean} required
 * @returns {Field}
 */
function controlFor(name, schema, required) {
  const type = [schema.type].flat().find((type) => type !== "null");
  const yesOrNo = [true, false].map((value) => ({ value, title: value ? "Yes" : "No" }));
  const choices = choicesIn(schema) ?? (type === "boolean" && yesOrNo);
  if (choices) {
    const options = choices.map(({ value, title }) =>
      el("option", { selected: value === schema.default }, visibleText(title)),
    );
    const select = el("select", { required }, el("option", { value: "" }), options);
    return { element: select, read: () => choices[select.selectedIndex - 1]?.value };
  }
  const value = asText(schema.default);
  if (type === "string") {
    const inputType = INPUT_TYPES[schema.format];
    const limits = { required, minlength: schema.minLength, maxlength: schema.maxLength };
    const input = inputType
      ? el("input", { type: inputType, value, ...limits })
      : el("textarea", { rows: 1, ...limits }, value);
    const typed = () => (inputType === "datetime-local" ? new Date(input.value).toISOString() : input.value);
    return { element: input, read: () => (input.value ? typed() : undefined) };
  }
  if (type === "number" || type === "integer") {
    const step = type === "integer" ? 1 : "any";
    const input = el("input", {
      type: "number",
      value,
      required,
      step,
      min: schema.minimum,
      max: schema.maximum,
    });
    const exact = () => (/^-?[1-9]\d*$/.test(input.value) ? parse(input.value) : input.valueAsNumber);
    return { element: input, read: () => (input.value ? exact() : undefined) };
  }
  const input = el("textarea", { rows: 2, required, class: "code", placeholder: "JSON" }, value);
  return { element: input, read: () => (input.value.trim() ? parseIn(name, input.value) : undefined) };
}

/**
 * @param {string} name
 * @param {Json} schema
 * @param {boolean} required
 * @returns {Field}
 */
function fieldFor(name, schema, required) {
  const title = [...visible(asText(schema.title ?? name)), required ? "" : " (optional)"];
  const hint = schema.description && visible(asText(schema.description));
  /** @param {Child} content */
  const group = (content) =>
    el("fieldset", {}, el("legend", {}, title), content, hint && el("small", {}, hint));
  if (isObject(schema.properties)) {
    const { element, read } = formFor(schema, required);
    return {
      element: group(element),
      read: () => (required || Object.keys(read()).length > 0 ? read() : undefined),
    };
  }
  const choices = schema.type === "array" && choicesIn(schema.items);
  if (choices) {
    const boxes = choices.map(({ value }) =>
      el("input", { type: "checkbox", checked: schema.default?.includes?.(value) }),
    );
    const rows = choices.map((choice, at) =>
      el("label", { class: "tick" }, boxes[at], visible(choice.title)),
    );
    const ticked = () => choices.filter((_, at) => boxes[at].checked).map(({ value }) => value);
    return {
      element: group(rows),
      read: () => (required || schema.default || ticked().length > 0 ? ticked() : undefined),
    };
  }
  const { element, read } = controlFor(name, schema, required);
  return { element: labelled(title, element, hint), read };
}

/**
 * A field for each property of an object's schema. The server checks the answer against all of it.
 * @param {Json} schema
 * @returns {Field}
 */
export function formFor(schema, isRequired = true) {
  if (!isObject(schema?.properties))
    return fieldFor("Your answer", { description: `It must fit ${asText(schema)}` }, true);
  const fields = Object.entries(schema.properties).map(([name, property]) => {
    const required = isRequired && schema.required?.includes?.(name) === true;
    return { name, ...fieldFor(name, isObject(property) ? property : {}, required) };
  });
  const entries = () => fields.map(({ name, read }) => [name, read()]);
  return {
    element: el(
      "div",
      { class: "stack" },
      fields.map(({ element }) => element),
    ),
    read: () => Object.fromEntries(entries().filter(([, value]) => value !== undefined)),
  };
}

/**
 * The field in which an argument is corrected. It reads as `undefined` until it is changed.
 * @param {string} name
 * @param {Json} value
 * @returns {Field}
 */
export function correctionFor(name, value) {
  const isText = typeof value === "string";
  const shown = isText ? value : (JSON.stringify(value, null, 2) ?? "");
  const rows = Math.min(8, shown.split("\n").length + Math.floor(shown.length / 60));
  const label = `Correct ${visibleText(name)}`;
  const input = el(
    "textarea",
    { rows, spellcheck: "false", class: !isText && "code", "aria-label": label },
    shown,
  );
  // Read back, since a field changes line ends.
  const before = input.value;
  input.addEventListener("input", () => input.classList.toggle("changed", input.value !== before));
  // The field may scroll, and so hide a part.
  const size = rows > 2 && el("small", {}, count(shown.length, "character"));
  // A field cannot mark hidden characters.
  const marked = hasHidden(shown) && [el("small", {}, "As it was asked for:"), prose(shown)];
  return {
    element: el("div", {}, input, size, marked),
    read() {
      if (input.value === before) return undefined;
      // Nothing says what type an argument has that the call leaves out.
      if (value === undefined && !/^[-\d[{"]|^(true|false|null)$/.test(input.value)) return input.value;
      return isText ? input.value : parseIn(name, input.value);
    },
  };
}
