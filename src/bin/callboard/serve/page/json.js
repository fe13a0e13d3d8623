// JSON whose numbers keep all their digits, such as a long id that is up for approval.

/** @import { Json } from "./types.js" */

/** @type {JSON & { rawJSON?(text: string): object, isRawJSON?(value: unknown): boolean }} */
const json = JSON;

/**
 * @param {string} text
 * @returns {Json}
 */
export const parse = (text) =>
  json.parse(text, (_, value, /** @type {{ source: string }=} */ context = undefined) =>
    Number.isInteger(value) && !Number.isSafeInteger(value) && context
      ? json.rawJSON?.(context.source)
      : value,
  );

/**
 * @param {unknown} value
 * @returns {value is Record<string, Json>}
 */
export const isObject = (value) =>
  typeof value === "object" && value !== null && !Array.isArray(value) && !json.isRawJSON?.(value);

/**
 * Text as it is, and any other value as JSON.
 * @param {Json} value
 * @returns {string}
 */
export const asText = (value) => (typeof value === "string" ? value : (JSON.stringify(value) ?? ""));
