// The open questions, each with the controls that its kind needs.

import { parse, path, post } from "./api.js";
import { attempt, badge, block, byId, count, el, moment, plain, sync } from "./dom.js";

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

const isText = (value) => typeof value === "string";
const isListOf = (fits, value) => Array.isArray(value) && value.every(fits);

/** The parts of a tool's approval that are put in words. A workflow's own question may use their names for anything. */
const SHAPES = {
  server: (server) => isText(server?.name) && Object.keys(server).every((name) => name === "name" || name === "host"),
  editable: (names) => isListOf(isText, names),
  earlier: (calls) => isListOf((call) => [call?.runId, call?.state, call?.at].every(isText), calls),
};

const part = (context, name) => (SHAPES[name](context?.[name]) ? context[name] : undefined);

const serverText = ({ name, host }) => plain(host && host !== name ? `${name} (${host})` : name);

const earlierCalls = (calls) =>
  el("div", { class: "warning earlier" },
    el("p", {}, `${count(calls.length, "earlier call")} of this tool`),
    el("ul", {}, calls.map(({ runId, state, at }) =>
      el("li", {}, el("a", { href: path`#${runId}` }, `${plain(state.toLowerCase().replaceAll("_", " "))}, ${moment(at)}`)))));

function subject({ context }) {
  const { signal, tool, arguments: given, ...rest } = context ?? {};
  if (!tool) return context && Object.keys(context).length > 0 && block(context);
  const server = part(context, "server");
  const earlier = part(context, "earlier");
  for (const name of Object.keys(SHAPES)) if (part(context, name)) delete rest[name];
  return [
    el("p", { class: "tool" }, el("code", {}, plain(String(tool))), server && ` on ${serverText(server)}`),
    given !== undefined && block(given),
    earlier?.length > 0 && earlierCalls(earlier),
    Object.keys(rest).length > 0 && block(rest),
  ].filter(Boolean);
}

/** The field in which an argument is corrected. Text is typed as it is, and any other value as JSON. */
class Correction {
  #input = el("textarea", { rows: 1, spellcheck: "false" });
  #isText;
  #before;

  constructor(name, value) {
    this.name = name;
    this.#isText = isText(value);
    this.#input.value = this.#isText ? value : JSON.stringify(value) ?? "";
    // Read back, since a field changes line ends.
    this.#before = this.#input.value;
    this.element = el("label", {}, `Correct ${plain(name)}${this.#isText ? "" : " (JSON)"}`, this.#input);
  }

  get isChanged() {
    return this.#input.value !== this.#before;
  }

  get value() {
    try {
      return this.#isText ? this.#input.value : parse(this.#input.value);
    } catch {
      throw new Error(`${plain(this.name)} is not valid JSON`);
    }
  }
}

function correctedArguments(corrections) {
  const changed = corrections.filter(({ isChanged }) => isChanged);
  return changed.length > 0 ? Object.fromEntries(changed.map(({ name, value }) => [name, value])) : undefined;
}

function drawQuestion(question, onAnswer) {
  const note = el("textarea", { rows: question.kind === "STRUCTURED" ? 3 : 1 });
  const editable = part(question.context, "editable") ?? [];
  const corrections = editable.map((name) => new Correction(name, question.context.arguments?.[name]));
  const answer = (decision) => attempt(card, async () => {
    const corrected = decision === "approve" ? correctedArguments(corrections) : undefined;
    const body = JSON.stringify({ decision, text: note.value, arguments: corrected });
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
    corrections.map(({ element }) => element),
    el("label", {}, NOTES[question.kind] ?? NOTES.TEXT, note),
    el("p", { class: "problem", role: "alert" }),
    el("div", { class: "buttons" }, buttons));
  return card;
}

/** `onAnswer` gets the id of the run that goes on. */
export function showInbox(questions, onAnswer) {
  sync(byId("questions"), questions, (question) => question.id, (question) => drawQuestion(question, onAnswer));
  const open = String(questions.length || "");
  if (byId("inbox-count").textContent !== open) byId("inbox-count").textContent = open;
  document.title = open ? `(${open}) Callboard` : "Callboard";
}
