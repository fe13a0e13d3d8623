// The addresses of the page's screens, and what a run is about.

/** @import { Json, Run } from "./types.js" */
import { path, withQuery } from "./api.js";
import { abridged } from "./files.js";
import { isObject } from "./json.js";
import { summary } from "./text.js";

/** @param {string} runId */
export const runLink = (runId) => path`#/runs/${runId}`;

/** @param {Record<string, string>} filters */
export const runsLink = (filters) => withQuery("#/runs", filters);

/**
 * `undefined` for a run that is in no conversation.
 * @param {Run} run
 */
export function conversationLink({ input, workflowId, caller }) {
  const session = input?.sessionId;
  if (typeof session !== "string" && typeof session !== "number") return undefined;
  return withQuery(path`#/conversations/${String(session)}`, { workflow: workflowId, caller });
}

/**
 * An input's message, or else all of it on one line.
 * @param {Json} input
 * @returns {string}
 */
export const messageIn = (input) =>
  typeof input?.message === "string" ? input.message : summary(abridged(input));

/**
 * The text that a result has for whoever started the run, if it has any.
 * @param {Json} payload
 * @returns {string | undefined}
 */
export const replyIn = (payload) =>
  (isObject(payload) ? [payload.content, payload.text] : [payload]).find(
    (text) => typeof text === "string" && text,
  );
