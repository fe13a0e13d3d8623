// The open questions, each with the controls that its kind needs.

import { path, post } from "./api.js";
import { attempt, badge, block, byId, el, moment, plain, sync } from "./dom.js";

const NOTES = {
  APPROVAL: "Reason (optional)",
  CHOICE: "Reason (optional)",
  TEXT: "Your answer",
  STRUCTURED: "Your answer, as JSON that fits the schema",
};

const capital = (word) => word[0].toUpperCase() + word.slice(1);

/** Pairs of a decision and its button's label. */
function decisions({ kind, options }) {
  if (kind === "TEXT") return [["", "Send"]];
  if (kind === "CHOICE") return options.map((option) => [option, plain(option)]);
  return (options.length ? options : ["approve", "reject"]).map((option) => [option, capital(option)]);
}

function subject({ context }) {
  const { signal, tool, arguments: given, ...rest } = context ?? {};
  if (!tool) return context && Object.keys(context).length > 0 && block(context);
  return [
    el("p", { class: "tool" }, el("code", {}, plain(String(tool)))),
    given !== undefined && block(given),
    Object.keys(rest).length > 0 && block(rest),
  ].filter(Boolean);
}

function drawQuestion(question, onAnswer) {
  const note = el("textarea", { rows: question.kind === "STRUCTURED" ? 3 : 1 });
  const answer = (decision) => attempt(card, async () => {
    const body = JSON.stringify({ decision, text: note.value });
    await post(path`v1/inputs/${question.id}/answer?wait=false`, body);
    await onAnswer(question.runId);
  });
  const buttons = decisions(question).map(([decision, label], index) => {
    const leads = index === 0 && question.kind !== "CHOICE";
    // The second half of a double click could land on the question that has just moved up.
    const click = (event) => event.detail < 2 && answer(decision);
    return el("button", { class: leads && "primary", click }, label);
  });
  const card = el("li", { class: "card question" },
    el("p", { class: "spread muted" },
      el("a", { href: path`#${question.runId}` }, question.nodeId),
      el("span", {}, `until ${moment(question.expiresAt)}`),
      badge(`${question.risk} risk`)),
    el("p", { class: "prompt" }, plain(question.prompt)),
    subject(question),
    el("label", {}, NOTES[question.kind] ?? NOTES.TEXT, note),
    el("p", { class: "problem", role: "alert" }),
    el("div", { class: "buttons" }, buttons));
  return card;
}

/** `onAnswer` gets the id of the run that goes on. */
export function showInbox(questions, onAnswer) {
  sync(byId("questions"), questions, (question) => question.id, (question) => drawQuestion(question, onAnswer));
  const count = String(questions.length || "");
  if (byId("inbox-count").textContent !== count) byId("inbox-count").textContent = count;
  document.title = count ? `(${count}) Callboard` : "Callboard";
}
