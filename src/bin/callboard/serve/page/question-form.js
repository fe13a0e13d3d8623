// What a question asks, and the fields and decisions that its kind needs.

/** @import { Answer, Json, Question } from "./types.js" */
/** @import { Child } from "./dom.js" */
import { el } from "./dom.js";
import { correctionFor, formFor, labelled } from "./fields.js";
import { capitalised, moment } from "./format.js";
import { isObject } from "./json.js";
import { runLink } from "./links.js";
import { RESOLUTIONS } from "./states.js";
import { drawValue, pairs, visible } from "./text.js";

/**
 * @typedef {object} QuestionForm
 * @property {Child} title
 * @property {Child} body
 * @property {{ decision: string, label: string, leads?: boolean }[]} decisions
 * @property {(decision: string) => Answer} answer Throws if a field holds no value.
 */

const LONGEST_HEADING = 160;
const REACHES_CALLER = "The workflow and the caller get what you enter.";

/**
 * @param {string} label
 * @param {string} hint
 */
function textField(label, hint, rows = 1) {
  const input = el("textarea", { rows });
  return { element: labelled(label, input, hint), read: () => input.value };
}

/** @param {Json} value */
const panel = (value) => Object.keys(value).length > 0 && el("div", { class: "well" }, drawValue(value));

/**
 * A question about a call, with its tool and server between `before` and `after`.
 * @param {string} before
 * @param {Json} context
 * @param {string} after
 */
function askAboutCall(before, { tool, server }, after) {
  const where = server ? visible(` on ${server.name}`) : [];
  const host = server?.host && server.host !== server.name && el("small", {}, visible(` ${server.host}`));
  return [before, el("code", {}, visible(tool)), ...where, after, host];
}

/**
 * A long prompt is mostly the text that it asks about, which reads badly in bold.
 * @param {string} prompt
 */
const drawPrompt = (prompt) =>
  el("span", { class: prompt.length > LONGEST_HEADING && "long" }, visible(prompt));

/**
 * @param {{ warning?: string, earlier?: { runId: string, state: string, at: string }[] }} context
 */
function warnOfRepeats({ warning, earlier = [] }) {
  const calls = earlier.map(({ runId, state, at }) =>
    el(
      "li",
      {},
      el("a", { href: runLink(runId) }, `${moment(at)}: ${state.toLowerCase().replaceAll("_", " ")}`),
    ),
  );
  return (
    (warning || calls.length > 0) && el("div", { class: "notice" }, el("p", {}, warning), el("ul", {}, calls))
  );
}

/**
 * @param {Question} question
 * @returns {QuestionForm}
 */
function toolApproval({ context }) {
  /** @type {string[]} */
  const editable = context.editable ?? [];
  const given = new Map(
    Object.entries(isObject(context.arguments) ? context.arguments : { arguments: context.arguments }),
  );
  const corrections = new Map(editable.map((name) => [name, correctionFor(name, given.get(name))]));
  const names = [...new Set([...given.keys(), ...editable])];
  const rows = pairs(
    names.map((name) => [name, corrections.get(name)?.element ?? drawValue(given.get(name))]),
  );
  const reason = textField("Reason (optional)", "If you reject, the model and the caller can read it.");
  return {
    title: askAboutCall("Call ", context, "?"),
    body: [warnOfRepeats(context), names.length > 0 && el("div", { class: "well" }, rows), reason.element],
    decisions: [
      { decision: "approve", label: "Approve", leads: true },
      { decision: "reject", label: "Reject" },
    ],
    answer(decision) {
      const values = decision === "approve" ? [...corrections].map(([name, { read }]) => [name, read()]) : [];
      const changed = values.filter(([, value]) => value !== undefined);
      return {
        decision,
        text: reason.read(),
        arguments: changed.length > 0 ? Object.fromEntries(changed) : undefined,
      };
    },
  };
}

/**
 * @param {Question} question
 * @returns {QuestionForm}
 */
function unknownOutcome({ context, nodeId }) {
  const hint = "It stands for the call's own result: the model and the caller take it as that.";
  const result = textField("Result, if it went through (optional)", hint);
  const warning =
    "It was sent, and no reply was recorded. Check before you answer: sending it again may do it twice.";
  return {
    title: askAboutCall("Did ", { tool: nodeId, ...context }, " go through?"),
    body: [el("p", { class: "notice" }, warning), panel(context.arguments ?? context), result.element],
    decisions: [...RESOLUTIONS].map(([decision, label]) => ({ decision, label })),
    answer: (decision) => ({ decision, text: decision === "done" ? result.read() : undefined }),
  };
}

/**
 * @param {Question} question
 * @returns {QuestionForm}
 */
function structured({ prompt, options, context: { schema, askedBy, ...rest } }) {
  const form = formFor(schema);
  const fields = el("form", { submit: (event) => event.preventDefault() }, form.element);
  const reader = askedBy ? [...visible(String(askedBy)), " gets what you enter."] : REACHES_CALLER;
  return {
    title: drawPrompt(prompt),
    body: [panel(rest), fields, el("small", {}, reader)],
    decisions: options.map((decision) => {
      const leads = decision === "accept";
      return { decision, label: leads ? "Send" : capitalised(decision), leads };
    }),
    answer(decision) {
      if (decision !== "accept") return { decision };
      if (!fields.reportValidity()) throw new Error("a field is missing, or does not fit");
      return { decision, data: form.read() };
    },
  };
}

/**
 * A question in the words of a workflow or a model.
 * @param {Question} question
 * @returns {QuestionForm}
 */
function plain({ kind, prompt, options, context }) {
  const isText = kind === "TEXT";
  const text = textField(isText ? "Your answer" : "Reason (optional)", REACHES_CALLER, isText ? 3 : 1);
  const { askedBy, ...rest } = context;
  const offered = options.length > 0 ? options : ["approve", "reject"];
  const decisions = offered.map((decision) =>
    kind === "CHOICE"
      ? { decision, label: decision }
      : { decision, label: capitalised(decision), leads: decision === "approve" },
  );
  const isFromModel = askedBy === "ask_for_input";
  return {
    title: drawPrompt(prompt),
    body: [
      isFromModel && el("small", {}, "The model wrote this question."),
      panel(isFromModel ? rest : context),
      text.element,
    ],
    decisions: isText ? [{ decision: "", label: "Send", leads: true }] : decisions,
    answer: (decision) => ({ decision, text: text.read() }),
  };
}

/** @param {Question} question */
export function formOf(question) {
  if (question.topic === "TOOL_APPROVAL") return toolApproval(question);
  // An earlier version gave it neither a topic nor a step.
  const isOldDoubt = !question.step && question.options.join() === "retry,done,fail";
  if (question.topic === "UNKNOWN_OUTCOME" || isOldDoubt) return unknownOutcome(question);
  return question.kind === "STRUCTURED" ? structured(question) : plain(question);
}
