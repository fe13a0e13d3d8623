// A run's entries as rows: what was done and what came of it, with the rest a click away.

/** @import { Entry, Json, Step } from "./types.js" */
/** @import { Child } from "./dom.js" */
import { el, fill, redraw, syncRows } from "./dom.js";
import { abridged } from "./files.js";
import { clipped, count, dotted, duration, money, tokensIn } from "./format.js";
import { asText } from "./json.js";
import { badge, describeOutcome, stateOfQuestion, STATES } from "./states.js";
import { drawValue, pairs, prose, summary, visible } from "./text.js";

const LONGEST_SUMMARY = 200;
const LONGEST_PREVIEW = 400;

/** @type {Partial<Record<Entry["state"], string>>} */
const EXPLANATIONS = {
  UNKNOWN: "This call was sent, and may have gone through. Check before you repeat it.",
  CUT_OFF: "The run stopped before the model had finished.",
  QUEUED: "It is sent once the calls before it are settled.",
};

/**
 * The tool call that an entry is, with the arguments as a person corrected them.
 * @param {Entry} entry
 * @returns {{ tool: string, arguments?: Json } | undefined}
 */
function callOf({ step, questions }) {
  const approval = questions.findLast(({ topic }) => topic === "TOOL_APPROVAL");
  // A caller is not told what a step was sent.
  const call = [step?.request, approval?.context, step?.output, step?.failure?.result].find(
    (it) => typeof it?.tool === "string",
  );
  const corrected = approval?.answer?.arguments;
  return (
    call && { tool: call.tool, arguments: corrected ? { ...call.arguments, ...corrected } : call.arguments }
  );
}

/**
 * @param {Entry} entry
 * @returns {[name: string, more?: string]}
 */
function titleOf(entry) {
  const { step, questions } = entry;
  const call = callOf(entry);
  if (call) return [call.tool, summary(call.arguments)];
  if (!step) return ["Question", questions[0].prompt];
  if (step.kind === "model") return ["Model", step.request?.model];
  if (step.kind === "toolList")
    return ["Tool list", Array.isArray(step.output) ? count(step.output.length, "tool") : ""];
  const name = step.key.slice(step.key.lastIndexOf("/") + 1);
  if (step.kind === "memory") return ["Memory", name.split(".")[0]];
  return step.kind === "failure"
    ? ["Failure"]
    : ["Step", step.output?.compaction ? "compacts the context" : name];
}

/** @param {Json} turn */
const turnText = ({ content, attached = [], actions = [] }) =>
  [
    content,
    ...attached.map((/** @type {Json} */ file) => `[${file.name}, ${count(file.bytes, "byte")}]`),
    ...actions.map((/** @type {Json} */ call) => `→ ${call.tool} ${summary(call.arguments)}`),
  ]
    .filter(Boolean)
    .join("\n");

/** @param {Step} step */
const errorOf = ({ kind, failure, output }) =>
  failure?.cause ?? (kind === "failure" ? output?.failure?.cause : undefined);

/**
 * What a tool or an action gave, or what a state machine said.
 * @param {Step} step
 * @returns {string | undefined}
 */
function previewOf({ kind, request, output }) {
  if (kind === "custom") return [output, request].find((side) => typeof side === "string");
  if (kind !== "tool" || !output) return undefined;
  // The line about the approval tells of a correction.
  return [!output.correctedArguments && output.note, output.text || asText(abridged(output.structured) ?? "")]
    .filter(Boolean)
    .join("\n");
}

/**
 * @param {Entry} entry
 * @returns {Child}
 */
function drawOutcome({ step, questions, state }) {
  const decisions = questions.map((question) =>
    el(
      "p",
      { class: "decision prose", "data-tone": STATES[stateOfQuestion(question)].tone },
      visible(describeOutcome(question)),
    ),
  );
  const explanation =
    EXPLANATIONS[state] && el("p", { class: state === "UNKNOWN" ? "notice" : "muted" }, EXPLANATIONS[state]);
  if (!step) return [decisions, explanation];
  const { kind, output } = step;
  const said = kind === "model" && (typeof output === "string" ? output : output?.turn?.content);
  const preview = previewOf(step);
  const error = state === "FAILURE" && errorOf(step);
  return [
    decisions,
    explanation,
    said && prose(said),
    preview && el("p", { class: "prose result" }, visible(clipped(preview, LONGEST_PREVIEW))),
    error && el("p", { class: "prose problem" }, visible(clipped(error, LONGEST_PREVIEW))),
  ];
}

/**
 * All that was sent and all that came back.
 * @param {Entry} entry
 */
function drawDetails(entry) {
  const { step, questions } = entry;
  const [request, output] = [step?.request, abridged(step?.output)];
  const call = callOf(entry);
  /** @type {[string, Json][]} */
  let rows;
  if (call) {
    rows = [
      ["arguments", call.arguments],
      ["result", output?.text || (output?.structured ?? output)],
    ];
  } else if (step?.kind === "model") {
    const turns = (request?.messages ?? []).map((/** @type {Json} */ turn) => [turn.role, turnText(turn)]);
    rows = [["system", request?.system], ...turns, ["reply", output?.turn ? turnText(output.turn) : output]];
  } else {
    rows = step
      ? [
          ["request", request],
          ["output", output],
        ]
      : [["context", questions[0].context]];
  }
  const asked = questions
    .filter(({ topic }) => !topic)
    .map(({ prompt }) => /** @type {[string, Json]} */ (["question", prompt]));
  rows = [...asked, ...rows, ["error", step && errorOf(step)], ["step", entry.key]];
  return pairs(
    rows
      .filter(([, value]) => value !== undefined && value !== null)
      .map(([name, value]) => [name, drawValue(value)]),
  );
}

/** @param {Step} step */
function factsOf(step) {
  const { reused, sends, usage, failure, durationMs } = step;
  if (reused) return "reused from an earlier run";
  if (sends === 0 || !(failure || "output" in step)) return "";
  const tokens = tokensIn(usage) > 0 && count(tokensIn(usage), "token");
  return dotted(tokens, usage.cost > 0 && `cost ${money(usage.cost)}`, duration(durationMs));
}

/** @param {Entry} entry */
function drawEntry(entry) {
  const { step, state, nodeId } = entry;
  const [name, more = ""] = titleOf(entry);
  const details = el("div", { class: "well" });
  const head = el(
    "summary",
    {},
    el("span", { class: "sign", role: "img", "aria-label": STATES[state].word }, STATES[state].sign),
    el("b", {}, visible(name)),
    el("span", { class: "more" }, visible(clipped(more, LONGEST_SUMMARY))),
    state !== "SUCCESS" && badge(state),
    el("small", {}, visible(dotted(nodeId, step && factsOf(step)))),
  );
  // Drawn on demand, since a long run's requests are large.
  const toggle = () => details.hasChildNodes() || fill(details, drawDetails(entry));
  return [el("details", { toggle }, head, details), el("div", { class: "outcome" }, drawOutcome(entry))];
}

/**
 * @param {Element} list
 * @param {Entry[]} entries
 */
export function showEntries(list, entries) {
  syncRows(
    list,
    entries,
    ({ key }) => key,
    (row, entry) => {
      const { state, step, questions } = entry;
      row.dataset.tone = STATES[state].tone;
      row.dataset.kind = callOf(entry) ? "tool" : (step?.kind ?? "question");
      redraw(row, [state, step?.sends, questions.map(({ status }) => status)], () => drawEntry(entry));
    },
  );
}
