// One question. A card keeps its size whatever becomes of it, so the cards below it never move.

/** @import { Identity, Question } from "./types.js" */
import { hasStatus, isOutage, path, post, Resource } from "./api.js";
import { el, redraw, setVisible } from "./dom.js";
import { dotted, moment } from "./format.js";
import { runLink } from "./links.js";
import { sentence } from "./poll.js";
import { formOf } from "./question-form.js";
import { describeOutcome, stateOfQuestion, STATES } from "./states.js";
import { visible } from "./text.js";

/** A click this soon after a card has appeared or moved was meant for something else. */
const SETTLE_MS = 600;

/**
 * @typedef {object} CardOptions
 * @property {Identity} me
 * @property {() => void} onAnswer
 * @property {(card: QuestionCard) => void} onDismiss
 */

export class QuestionCard {
  #question;
  #resource;
  #options;
  #form;
  #buttons;
  #status = el("p", { class: "status", role: "status" });
  #dismiss = el("button", { class: "quiet", click: () => this.#options.onDismiss(this) }, "Dismiss");
  /** @type {"idle" | "sending" | "unconfirmed" | "late"} What became of this person's own answer. */
  #sent = "idle";
  #problem = "";
  #isErased = false;
  /** @type {number | undefined} */
  #settling;

  /**
   * `undefined` if the question is no longer stored.
   * @param {string} id
   * @param {CardOptions} options
   */
  static async load(id, options) {
    /** @type {Resource<Question>} */
    const resource = new Resource(path`v1/inputs/${id}`);
    const question = await resource.read().catch(unlessErased);
    return question && new QuestionCard(question, resource, options);
  }

  /**
   * @param {Question} question
   * @param {Resource<Question>} resource
   * @param {CardOptions} options
   */
  constructor(question, resource, options) {
    this.id = question.id;
    this.#question = question;
    this.#resource = resource;
    this.#options = options;
    this.#form = formOf(question);
    this.#buttons = this.#form.decisions.map(({ decision, label, leads }) => {
      // The second half of a double click was meant for whatever the first half hit.
      const click = (/** @type {MouseEvent} */ event) => event.detail < 2 && this.#answer(decision);
      return el("button", { class: leads && "primary", click }, visible(label));
    });
    const { run, runId, nodeId, risk, createdAt } = question;
    const whose = run && (run.caller ? `for ${run.caller}` : "for the operators");
    const tone = { LOW: "plain", MEDIUM: "wait", HIGH: "bad" }[risk];
    this.element = el(
      "li",
      { class: "card question", tabindex: -1 },
      el(
        "header",
        {},
        run ? el("a", { href: runLink(runId) }, visible(run.workflowId)) : el("b", {}, visible(nodeId)),
        el("span", { class: "badge", "data-tone": tone }, `${risk.toLowerCase()} risk`),
        this.#dismiss,
        el("p", { class: "muted" }, visible(dotted(run && nodeId, whose, `asked ${moment(createdAt)}`))),
      ),
      run && el("blockquote", { class: "prose scrolls" }, visible(run.message)),
      el("h3", { class: "prose" }, this.#form.title),
      this.#form.body,
      el("footer", {}, el("div", { class: "buttons" }, this.#buttons), this.#status),
    );
    this.#draw();
  }

  get isOpen() {
    return this.#question.status === "OPEN" && !this.#isErased;
  }

  /** Takes no answer for a moment. */
  settle() {
    clearTimeout(this.#settling);
    this.#settling = setTimeout(() => {
      this.#settling = undefined;
      this.#draw();
    }, SETTLE_MS);
    this.#draw();
  }

  async refresh() {
    const question = await this.#resource.read().catch(unlessErased);
    // Two reads may cross, and a closed question never opens again.
    if (!this.isOpen) return;
    this.#isErased = !question;
    this.#question = question ?? this.#question;
    if (this.#sent === "unconfirmed") this.#problem = "Your answer has not arrived. Give it again.";
    this.#draw();
  }

  get #takesAnswers() {
    return this.isOpen && !this.#question.refusal && !this.#settling && this.#sent !== "sending";
  }

  /** @param {string} decision */
  async #answer(decision) {
    if (!this.#takesAnswers) return;
    this.#sent = "sending";
    this.#problem = "";
    this.#draw();
    /** @type {"idle" | "unconfirmed" | "late"} */
    let sent = "idle";
    try {
      await post(path`v1/inputs/${this.id}/answer?wait=false`, this.#form.answer(decision));
    } catch (error) {
      this.#problem = sentence(error);
      if (hasStatus(error, 409)) sent = "late";
      if (isOutage(error)) {
        sent = "unconfirmed";
        this.#problem += " Your answer may not have arrived.";
      }
    }
    // If this read fails too, a later one brings the outcome.
    if (sent !== "unconfirmed") await this.refresh().catch(() => {});
    // A browser may send a request twice, and the second then loses to the first.
    const { responder, answer } = this.#question;
    const isOwn = responder === `operator:${this.#options.me.name}` && answer?.decision === decision;
    this.#sent = isOwn ? "idle" : sent;
    this.#draw();
    this.#options.onAnswer();
  }

  /** @returns {[text: string, tone: string]} */
  #describe() {
    const question = this.#question;
    if (this.#isErased) return ["Erased: this question is no longer stored.", "plain"];
    if (!this.isOpen) {
      const late = this.#sent === "late" ? "Your answer came too late. " : "";
      return [late + describeOutcome(question), late ? "wait" : STATES[stateOfQuestion(question)].tone];
    }
    if (this.#sent === "sending") return ["Sending…", "plain"];
    if (question.refusal) {
      const audience = question.audience.length > 0 ? ` It is for ${question.audience.join(", ")}.` : "";
      return [`${question.refusal}.${audience}`, "wait"];
    }
    return this.#problem ? [this.#problem, "bad"] : [`Open until ${moment(question.expiresAt)}.`, "plain"];
  }

  #draw() {
    const [text, tone] = this.#describe();
    redraw(this.#status, text, () => visible(text));
    this.element.dataset.tone = tone;
    this.element.classList.toggle("closed", !this.isOpen);
    this.element.classList.toggle("barred", Boolean(this.#question.refusal));
    setVisible(this.#dismiss, !this.isOpen);
    // Unlike `disabled`, these leave the focus where it is, and typed text can still be copied.
    for (const button of this.#buttons) button.ariaDisabled = String(!this.#takesAnswers);
    const isLocked = !this.isOpen || Boolean(this.#question.refusal);
    for (const field of this.element.querySelectorAll("textarea, input, select")) {
      field.toggleAttribute(field.matches("select, [type=checkbox]") ? "disabled" : "readonly", isLocked);
    }
  }
}

/** @param {unknown} error */
function unlessErased(error) {
  if (hasStatus(error, 404)) return undefined;
  throw error;
}
