// A conversation: each of its runs as a message and a reply, and a box for the next message.

/** @import { Json, Run, Visit, Workflow } from "./types.js" */
import { get, path, Resource, withQuery } from "./api.js";
import { composer } from "./composer.js";
import { el, redraw, syncRows } from "./dom.js";
import { Drafts } from "./drafts.js";
import { abridged, filesIn } from "./files.js";
import { clipped, count, dotted, moment } from "./format.js";
import { isObject } from "./json.js";
import { messageIn, replyIn, runLink } from "./links.js";
import { Problem } from "./poll.js";
import { QuestionList } from "./question-list.js";
import { badge, hasEnded, isLive } from "./states.js";
import { drawValue, prose, summary, visible } from "./text.js";

const PAGE_SIZE = 30;
/** The fields of an input that belong to one message. The others, such as a customer, hold for the next. */
const OF_ONE_MESSAGE = ["message", "messages", "files", "dueAt"];

/** @param {Run} run */
function drawTurn({ runId, input, status, results, error, unknownCalls, startedAt, retryOf }) {
  const replies = results.map(({ payload }) => {
    const text = replyIn(payload);
    return text ? prose(text) : drawValue(abridged(payload));
  });
  const doubt = unknownCalls.length > 0 && `${count(unknownCalls.length, "call")} may have gone through.`;
  const reply = [
    ...replies,
    error && el("p", { class: "prose muted" }, visible(error)),
    doubt && el("p", { class: "notice" }, doubt),
  ];
  const files = filesIn(input).map((name) => el("li", {}, visible(name)));
  return [
    el("div", { class: "bubble asked" }, prose(messageIn(input)), el("ul", { class: "files" }, files)),
    reply.some(Boolean) && el("div", { class: "bubble" }, reply),
    el(
      "small",
      {},
      status !== "SUCCESS" && badge(status),
      el("a", { href: runLink(runId) }, dotted(moment(startedAt), retryOf && "retried", "see the run")),
    ),
  ];
}

class ConversationView {
  #turns = el("ol", { class: "turns" });
  #loading = new Problem();
  #paging = new Problem();
  #earlier = el(
    "button",
    { hidden: true, click: () => this.#paging.attempt(() => this.#showEarlier()) },
    "Show earlier messages",
  );
  #carried = el("small");
  #pane;
  #questions;
  #drafts;
  #filters;
  #newest;
  /** @type {Map<string, Run>} By id. */
  #runs = new Map();
  /** @type {Map<string, Resource<Run>>} */
  #journals = new Map();
  /** @type {Record<string, Json>} What a reply is sent with. */
  #fields;

  /**
   * @param {Visit} visit
   * @param {Workflow[]} workflows
   */
  constructor({ id, query, me, signal }, workflows) {
    const workflow = query.get("workflow") ?? "";
    const caller = query.get("caller");
    this.#fields = { sessionId: id };
    this.#filters = { session: id, workflow, caller: caller ?? "", limit: PAGE_SIZE };
    this.#newest = /** @type {Resource<Run[]>} */ (new Resource(withQuery("v1/runs", this.#filters)));
    const wake = this.#loading.poll(signal, () => this.#refresh());
    this.#questions = me.role === "operator" ? new QuestionList({ me, onChange: wake }) : undefined;
    this.#drafts = new Drafts(signal, wake);
    const url = withQuery(path`v1/workflows/${workflow}/runs`, { wait: "false", caller });
    const reply = composer({
      label: caller && me.role === "operator" ? `Reply as ${caller}` : "Reply",
      action: "Send",
      rows: 2,
      request: (message) => ({ url, input: { ...this.#fields, message } }),
      onStart: wake,
    });
    reply.picker.offer(workflows.some(({ workflowId, takesFiles }) => workflowId === workflow && takesFiles));
    const log = el(
      "div",
      { class: "stack" },
      this.#earlier,
      this.#paging.element,
      this.#turns,
      this.#drafts.element,
    );
    this.#pane = el("div", { class: "pane", tabindex: 0, role: "log", "aria-label": "Messages" }, log);
    const about = el("span", { class: "muted" }, visible(dotted(workflow, caller && `for ${caller}`, id)));
    const chat = el("div", { class: "card body chat" }, this.#pane, reply.element, this.#carried);
    const header = el("header", { class: "title" }, el("h1", {}, "Conversation"), about);
    this.element = el(
      "section",
      {},
      header,
      this.#loading.element,
      el("div", { class: "columns" }, this.#questions?.element, chat),
    );
  }

  get #inOrder() {
    return [...this.#runs.values()].sort((a, b) => Date.parse(a.startedAt) - Date.parse(b.startedAt));
  }

  async #refresh() {
    const page = await this.#newest.read();
    const listed = new Set(page.map(({ runId }) => runId));
    const joinsOn = page.length === PAGE_SIZE && page.some(({ runId }) => this.#runs.has(runId));
    // Otherwise the runs that it lacks have been erased, or are too far back.
    if (!joinsOn) {
      for (const runId of this.#runs.keys()) if (!listed.has(runId)) this.#runs.delete(runId);
      this.#earlier.hidden = page.length < PAGE_SIZE;
    }
    const unlisted = this.#inOrder.filter((run) => !listed.has(run.runId) && !hasEnded(run));
    await Promise.all([
      ...page.map((run) => this.#take(run)),
      ...unlisted.map(({ runId }) => this.#readWhole(runId)),
    ]);
    this.#draw();
    const runs = this.#inOrder;
    this.#drafts.follow(runs.findLast(isLive)?.runId);
    await this.#questions?.update(runs.flatMap(({ inputs }) => inputs));
  }

  async #showEarlier() {
    /** @type {Run[]} */
    const page = await get(withQuery("v1/runs", { ...this.#filters, before: this.#inOrder[0].runId }));
    await Promise.all(page.map((run) => this.#take(run)));
    this.#earlier.hidden = page.length < PAGE_SIZE;
    this.#draw();
  }

  /** @param {Run} listed A listing leaves out what is large. */
  async #take(listed) {
    const known = this.#runs.get(listed.runId);
    if (!listed.abridged) this.#runs.set(listed.runId, listed);
    else if (!known || !hasEnded(known)) await this.#readWhole(listed.runId);
  }

  /** @param {string} runId */
  async #readWhole(runId) {
    const journal = this.#journals.get(runId) ?? new Resource(path`v1/runs/${runId}/journal`);
    this.#journals.set(runId, journal);
    this.#runs.set(runId, await journal.read());
  }

  #draw() {
    const runs = this.#inOrder;
    this.#turns.dataset.empty = "No stored run belongs to this conversation.";
    syncRows(
      this.#turns,
      runs,
      ({ runId }) => runId,
      (row, run) => redraw(row, run.status, () => drawTurn(run)),
    );
    const last = runs.at(-1)?.input;
    if (!isObject(last)) return;
    const kept = Object.entries(last).filter(([name]) => !OF_ONE_MESSAGE.includes(name));
    this.#fields = { ...this.#fields, ...Object.fromEntries(kept) };
    const others = summary(
      Object.fromEntries(Object.entries(this.#fields).filter(([name]) => name !== "sessionId")),
    );
    redraw(this.#carried, others, () => others && visible(`A reply is sent with ${clipped(others, 200)}.`));
  }
}

/**
 * @param {Visit} visit
 * @param {Workflow[]} workflows
 */
export const conversationScreen = (visit, workflows) => new ConversationView(visit, workflows).element;
