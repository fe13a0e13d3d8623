// What a run did, worked out from its journal alone, so that a live view and a reloaded one agree.

/** @import { Asked, Entry, Journal, State, Step } from "./types.js" */
import { hasEnded, stateOfQuestion } from "./states.js";

/** The key of a question about a call is the call's key, and then one of these. */
const ABOUT_A_CALL = /^(.*\/[^/]*?)\.(?:approval|unknown|doubt|form)(?:\.[^/]*)?$/;

/**
 * A node that handled several messages shows the first of these that any of them came to.
 * @type {State[]}
 */
const BY_URGENCY = [
  "RUNNING",
  "WAITING",
  "UNKNOWN",
  "REJECTED",
  "EXPIRED",
  "FAILURE",
  "WITHDRAWN",
  "CUT_OFF",
  "NOT_SENT",
  "SUCCESS",
];

/**
 * The stored questions, and those that only a step tells of, as when a script answered.
 * @param {Journal} journal
 * @returns {Asked[]}
 */
function questionsIn({ questions, inputs, steps }) {
  // A caller is told only of the open ones.
  /** @type {Asked[]} */
  const stored = questions.length > 0 ? questions : inputs.map((input) => ({ ...input, status: "OPEN" }));
  // A question of an earlier version names no step.
  const known = new Set(stored.map(({ step, prompt }) => step ?? prompt));
  const others = steps.filter(
    ({ kind, key, request, failure }) =>
      kind === "question" && !failure && !known.has(key) && !known.has(request.prompt),
  );
  return stored.concat(
    others.map(({ key, nodeId, request, output, startedAt }) => ({
      nodeId,
      step: key,
      prompt: request.prompt,
      createdAt: startedAt,
      status: output ? "ANSWERED" : "EXPIRED",
      answer: output,
      responder: output?.responder,
    })),
  );
}

/**
 * A question stands for its own step, and for the step that only counts a model's asking it.
 * @param {Step} step
 */
const isShownAsQuestion = ({ kind, request, failure }) =>
  !failure && (kind === "question" || (kind === "tool" && request?.tool === "ask_for_input"));

/**
 * @param {Step | undefined} step
 * @param {Asked | undefined} question The last one about it.
 * @param {Journal} run
 * @returns {State}
 */
function stateOf(step, question, run) {
  const asked = question && stateOfQuestion(question);
  const isInDoubt = question?.topic === "UNKNOWN_OUTCOME";
  if (asked === "WAITING") return isInDoubt ? "UNKNOWN" : "WAITING";
  if (!step) {
    const awaitsItsTurn = asked === "APPROVED" && question?.topic === "TOOL_APPROVAL";
    return awaitsItsTurn ? (hasEnded(run) ? "NOT_SENT" : "QUEUED") : (asked ?? "QUEUED");
  }
  if (step.failure) {
    const { kind, result } = step.failure;
    if (
      kind === "OUTCOME_UNKNOWN" ||
      (isInDoubt && asked !== "ANSWERED") ||
      result?.error?.startsWith?.("outcome unknown")
    )
      return "UNKNOWN";
    if (step.sends > 0) return "FAILURE";
    return asked === "REJECTED" || asked === "EXPIRED" || asked === "WITHDRAWN" ? asked : "FAILURE";
  }
  if ("output" in step) return step.kind === "failure" ? "FAILURE" : "SUCCESS";
  if (step.sends === 0) return "NOT_SENT";
  if (run.status === "RUNNING" && run.driven) return "RUNNING";
  // A state machine's prompt is a model step too, but is sent as a tool call.
  return step.kind === "model" && !step.request?.tool ? "CUT_OFF" : "UNKNOWN";
}

/**
 * One entry for each call, with the questions about it, in the order in which they began.
 * @param {Journal} journal
 * @returns {Entry[]}
 */
export function entriesOf(journal) {
  /** @type {Map<string, Omit<Entry, "state">>} */
  const entries = new Map();
  for (const step of journal.steps.filter((step) => !isShownAsQuestion(step))) {
    entries.set(step.key, { key: step.key, nodeId: step.nodeId, at: step.startedAt, step, questions: [] });
  }
  for (const [index, question] of questionsIn(journal).entries()) {
    const { step = `${question.nodeId}/${index}`, nodeId, createdAt } = question;
    const key = ABOUT_A_CALL.exec(step)?.[1] ?? step;
    const entry = entries.get(key) ?? { key, nodeId, at: createdAt, questions: [] };
    entry.questions.push(question);
    // A call keeps the place that its approval had.
    if (createdAt < entry.at) entry.at = createdAt;
    entries.set(key, entry);
  }
  // Within one millisecond, a question comes after the step that led to it.
  const isAsked = (/** @type {Entry} */ { questions }) => Number(questions.length > 0);
  return [...entries.values()]
    .map((entry) => ({ ...entry, state: stateOf(entry.step, entry.questions.at(-1), journal) }))
    .sort((a, b) => Date.parse(a.at) - Date.parse(b.at) || isAsked(a) - isAsked(b));
}

/**
 * The nodes that a message came through: its key has `node/port.index/` for each. In a state
 * machine, the port is the state that the run was in.
 * @param {string} key
 * @param {boolean} isMachine
 * @returns {[string, State][]}
 */
function passedBy(key, isMachine) {
  return [...key.matchAll(/([^/]+)\/([^/]+)\.\d+\//g)].map(([, node, port]) => {
    if (isMachine) return [`state/${port.replaceAll("%2F", "/").replaceAll("%25", "%")}`, "SUCCESS"];
    return [node, port === "failure" || port === "error" ? "FAILURE" : "SUCCESS"];
  });
}

/**
 * The state of each node that the run has come to.
 * @param {Journal} journal
 * @param {Entry[]} entries
 * @param {boolean} isMachine
 */
export function nodeStates(journal, entries, isMachine) {
  /** @type {Map<string, State>} */
  const states = new Map();
  /** @type {(node: string, state: State) => void} */
  const note = (node, state) => {
    const shown = state === "QUEUED" ? "WAITING" : BY_URGENCY.includes(state) ? state : "SUCCESS";
    if (BY_URGENCY.indexOf(shown) <= BY_URGENCY.indexOf(states.get(node) ?? "SUCCESS"))
      states.set(node, shown);
  };
  // An agent goes on after a call that failed, so of a message's finished steps only the last counts.
  const lastOfMessage = new Map(
    entries.map((entry) => [entry.key.slice(0, entry.key.lastIndexOf("/")), entry]),
  );
  const unsettled = entries.filter(
    ({ state }) => state === "RUNNING" || state === "WAITING" || state === "UNKNOWN",
  );
  for (const { key, nodeId, state } of [...lastOfMessage.values(), ...unsettled]) {
    note(nodeId, state);
    for (const passed of passedBy(key, isMachine)) note(...passed);
  }
  for (const [node, state] of Object.entries(journal.nodes ?? {})) note(node, state);
  for (const { nodeId } of journal.results) note(isMachine ? `state/${nodeId}` : nodeId, "SUCCESS");
  return states;
}
