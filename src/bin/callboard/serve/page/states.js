// The words for what runs, steps and questions have come to.

/** @import { Asked, Report, Run, State } from "./types.js" */
import { el } from "./dom.js";
import { capitalised } from "./format.js";
import { summary } from "./text.js";

/** @type {Record<State, { word: string, sign: string, tone: "good" | "busy" | "wait" | "bad" | "plain" }>} */
export const STATES = {
  QUEUED: { word: "queued", sign: "…", tone: "plain" },
  RUNNING: { word: "running", sign: "…", tone: "busy" },
  WAITING: { word: "waiting", sign: "?", tone: "wait" },
  PAUSED: { word: "paused", sign: "!", tone: "wait" },
  SUCCESS: { word: "succeeded", sign: "✓", tone: "good" },
  FAILURE: { word: "failed", sign: "✕", tone: "bad" },
  CANCELLED: { word: "cancelled", sign: "–", tone: "plain" },
  APPROVED: { word: "approved", sign: "✓", tone: "good" },
  ANSWERED: { word: "answered", sign: "✓", tone: "good" },
  REJECTED: { word: "rejected", sign: "✕", tone: "bad" },
  EXPIRED: { word: "expired", sign: "!", tone: "wait" },
  WITHDRAWN: { word: "withdrawn", sign: "–", tone: "plain" },
  UNKNOWN: { word: "outcome unknown", sign: "!", tone: "wait" },
  CUT_OFF: { word: "cut off", sign: "–", tone: "plain" },
  NOT_SENT: { word: "not sent", sign: "–", tone: "plain" },
};

/** @param {State} state */
export const badge = (state) =>
  el("span", { class: "badge", "data-tone": STATES[state].tone }, STATES[state].word);

/** @param {Report} run */
export const hasEnded = ({ status }) =>
  status === "SUCCESS" || status === "FAILURE" || status === "CANCELLED";

/**
 * Whether a server drives the run, and resumes it unasked.
 * @param {Run} run
 */
export const isServed = ({ tag }) => tag === "schedule" || (tag?.startsWith("serve:") ?? false);

/**
 * Whether there may be text to watch.
 * @param {Run} run
 */
export const isLive = (run) => run.status === "RUNNING" && run.driven && isServed(run);

/**
 * @param {Asked} question
 * @returns {State}
 */
export function stateOfQuestion({ status, answer, kind, topic }) {
  if (status === "OPEN") return "WAITING";
  if (status !== "ANSWERED" || kind === "TEXT") return status;
  const decision = answer?.decision.toLowerCase() ?? "";
  const refusals =
    kind === "STRUCTURED" ? ["decline", "cancel"] : [topic === "UNKNOWN_OUTCOME" ? "fail" : "reject"];
  if (refusals.includes(decision)) return "REJECTED";
  return decision === "approve" ? "APPROVED" : "ANSWERED";
}

/** How a question of unknown outcome offers its decisions. */
export const RESOLUTIONS = new Map([
  ["done", "It went through"],
  ["retry", "Send it again"],
  ["fail", "Fail the run"],
]);

/**
 * Who decided what, as a sentence.
 * @param {Asked} question
 */
export function describeOutcome(question) {
  const { status, answer, responder, topic } = question;
  if (status === "OPEN") return "Waits for a person.";
  if (status === "EXPIRED") return "Expired: nobody answered in time.";
  if (!answer) return "Withdrawn: the run no longer waits for it.";
  const name = responder?.slice(responder.indexOf(":") + 1) ?? "somebody";
  const { decision, text, data, arguments: corrected } = answer;
  const choice = (topic === "UNKNOWN_OUTCOME" && RESOLUTIONS.get(decision)) || decision;
  const isVerdict = decision === "approve" || decision === "reject";
  return [
    isVerdict
      ? `${capitalised(STATES[stateOfQuestion(question)].word)} by ${name}`
      : `${name} answered “${choice}”`,
    corrected && `, corrected to ${summary(corrected)}`,
    data && `, with ${summary(data)}`,
    text && text !== decision ? `: ${text}` : ".",
  ]
    .filter(Boolean)
    .join("");
}
