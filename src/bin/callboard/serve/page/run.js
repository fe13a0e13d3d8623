// One run: its graph, what it did, and its questions.

/** @import { Graph, Journal, Visit } from "./types.js" */
/** @import { Child } from "./dom.js" */
import { get, hasStatus, path, post, Resource } from "./api.js";
import { el, redraw } from "./dom.js";
import { abridged, filesIn } from "./files.js";
import { Drafts } from "./drafts.js";
import { count, duration, moment, money, tokensIn } from "./format.js";
import { centreGraph, drawGraph, graphFrame } from "./graph.js";
import { entriesOf, nodeStates } from "./history.js";
import { conversationLink, messageIn, replyIn, runLink } from "./links.js";
import { Problem } from "./poll.js";
import { QuestionList } from "./question-list.js";
import { badge, hasEnded, isLive, isServed } from "./states.js";
import { drawValue, pairs, prose, summary, visible } from "./text.js";
import { showEntries } from "./timeline.js";

/**
 * @param {NonNullable<Journal["subAgents"]>[number]} subAgent
 * @returns {[string, Child]}
 */
function describeSubAgent({ path: name, status, usage }) {
  const used = `${count(usage.calls, "call")}, ${money(usage.cost)}`;
  return ["Sub-agent", visible(`${name}: ${status.toLowerCase()}, ${used}`)];
}

/** @param {Journal} run */
function drawFacts(run) {
  const { caller, startedAt, endedAt, usage, retryOf, runId, input } = run;
  const conversation = conversationLink(run);
  /** @type {[string, Child][]} */
  const rows = [
    ["Caller", caller ? visible(caller) : "the operators"],
    ["Started", moment(startedAt)],
    ["Took", endedAt && duration(Date.parse(endedAt) - Date.parse(startedAt))],
    ["Used", `${count(usage.calls, "call")}, ${count(tokensIn(usage), "token")}`],
    ["Cost", money(usage.cost)],
    ...(run.subAgents ?? []).map(describeSubAgent),
    ["Conversation", conversation && el("a", { href: conversation }, visible(String(input.sessionId)))],
    ["Retry of", retryOf && el("a", { href: runLink(retryOf) }, retryOf)],
    ["Id", el("code", {}, runId)],
  ];
  return pairs(rows.filter(([, value]) => value));
}

/**
 * What a person has to know of how the run stands.
 * @param {Journal} run
 */
function drawNotices(run) {
  const { status, error, unknownCalls, unchanged, driven, runId } = run;
  const goesOn = isServed(run) ? ["by itself."] : ["with ", el("code", {}, `callboard resume ${runId}`), "."];
  const calls = unknownCalls.map((call) =>
    el("li", { class: "prose scrolls" }, visible(`${call.tool} ${summary(call.arguments)}`)),
  );
  return [
    status === "FAILURE" && error && el("div", { class: "notice", "data-tone": "bad" }, prose(error)),
    status === "PAUSED" &&
      el(
        "div",
        { class: "notice" },
        prose(error ?? ""),
        el("p", {}, "Once that is put right, it goes on ", goesOn),
      ),
    status === "RUNNING" &&
      !driven &&
      el("p", { class: "muted" }, "No process is at work on it just now. It goes on ", goesOn),
    calls.length > 0 &&
      el(
        "div",
        { class: "notice" },
        el("p", {}, `${count(calls.length, "call")} may have gone through. Check before you repeat any.`),
        el("ul", {}, calls),
      ),
    unchanged &&
      el("p", { class: "muted" }, "Nothing had changed since the last run, so these are its results."),
  ];
}

/** @param {Journal} run */
function drawResults({ results, steps }) {
  const said = new Set(steps.map(({ output }) => output?.turn?.content ?? replyIn(output)));
  return results.map(({ nodeId, payload }) => {
    const isShownAbove = replyIn(payload) !== undefined && said.has(replyIn(payload));
    const open = !isShownAbove && results.length === 1;
    return el(
      "details",
      { open },
      el("summary", {}, "Result of ", visible(nodeId)),
      el("div", { class: "well" }, drawValue(abridged(payload))),
    );
  });
}

class RunView {
  #title = el("h1", {}, "Run");
  #status = el("span", { role: "status" });
  // Each has a place of its own, so that one never turns into the other under the pointer.
  #cancel = el(
    "button",
    { disabled: true, click: () => this.#actions.attempt(() => this.#cancelRun()) },
    "Cancel",
  );
  #retry = el(
    "button",
    { disabled: true, click: () => this.#actions.attempt(() => this.#retryRun()) },
    "Retry",
  );
  #actions = new Problem();
  #loading = new Problem();
  #frame = graphFrame();
  #input = el("div");
  #notices = el("div", { class: "stack" });
  #entries = el("ol", { class: "timeline" });
  #results = el("div", { class: "stack" });
  #facts = el("div", { class: "card facts" });
  #columns;
  #questions;
  #drafts;
  #wake;
  #runId;
  #journal;
  /** @type {Journal | undefined} */
  #run;
  /** @type {Graph | null | undefined} `null` if the server cannot load the run's workflow. */
  #graph;

  /** @param {Visit} visit */
  constructor({ id, me, signal }) {
    this.#runId = id;
    this.#journal = /** @type {Resource<Journal>} */ (new Resource(path`v1/runs/${id}/journal`));
    this.#wake = this.#loading.poll(signal, () => this.#refresh());
    this.#questions = me.role === "operator" ? new QuestionList({ me, onChange: this.#wake }) : undefined;
    this.#drafts = new Drafts(signal, this.#wake);
    const body = [
      this.#frame,
      this.#notices,
      this.#input,
      this.#entries,
      this.#drafts.element,
      this.#results,
    ];
    this.#columns = el(
      "div",
      { class: "columns", hidden: true },
      this.#questions?.element,
      el("div", { class: "card body" }, body),
      this.#facts,
    );
    const header = el(
      "header",
      { class: "title" },
      this.#title,
      this.#status,
      el("div", { class: "buttons" }, this.#retry, this.#cancel),
    );
    this.element = el(
      "section",
      { class: "run" },
      header,
      this.#loading.element,
      this.#columns,
      this.#actions.element,
    );
    this.#actions.element.classList.add("toast");
  }

  async #refresh() {
    const run = this.#run && hasEnded(this.#run) ? this.#run : await this.#journal.read();
    if (this.#graph === undefined) this.#graph = await this.#readGraph();
    if (run !== this.#run) this.#show(run);
    this.#drafts.follow(isLive(run) ? run.runId : undefined);
    await this.#questions?.update(run.inputs);
  }

  /** @returns {Promise<Graph | null>} */
  #readGraph() {
    return get(path`v1/runs/${this.#runId}/workflow`).catch((error) =>
      hasStatus(error, 409) ? null : Promise.reject(error),
    );
  }

  /** @param {Journal} run */
  #show(run) {
    this.#run = run;
    const { workflowId, status, input, steps, error, unknownCalls, driven } = run;
    const entries = entriesOf(run);
    this.#columns.hidden = false;
    redraw(this.#title, workflowId, () => visible(workflowId));
    redraw(this.#status, status, () => badge(status));
    this.#cancel.disabled = hasEnded(run);
    this.#retry.disabled = status !== "FAILURE" && status !== "CANCELLED" && status !== "PAUSED";
    redraw(this.#notices, [status, error, unknownCalls, driven], () => drawNotices(run));
    redraw(this.#input, run.runId, () =>
      el(
        "details",
        { class: "input" },
        el(
          "summary",
          { class: "prose" },
          visible(messageIn(input).slice(0, 500) || filesIn(input).join(", ") || "No input"),
        ),
        el("div", { class: "well" }, drawValue(abridged(input))),
      ),
    );
    showEntries(this.#entries, entries);
    // Events are read from the run's start, so they may tell of a reply that the journal has whole.
    this.#drafts.element.hidden = !entries.some(
      ({ step, state }) => step?.kind === "model" && state === "RUNNING",
    );
    redraw(this.#results, [status, steps.length], () => drawResults(run));
    redraw(this.#facts, [run.usage, run.endedAt], () => drawFacts(run));

    const graph = this.#graph;
    const states = nodeStates(run, entries, graph?.nodes.some(({ type }) => type === "STATE") ?? false);
    redraw(this.#frame, [...states], () => {
      queueMicrotask(() => centreGraph(this.#frame));
      return graph
        ? drawGraph(graph, states)
        : el(
            "p",
            { class: "muted" },
            "This server cannot load the run's workflow, so it has no graph to show.",
          );
    });
  }

  async #cancelRun() {
    await post(path`v1/runs/${this.#runId}/cancel`);
    this.#wake();
  }

  async #retryRun() {
    const { runId } = await post(path`v1/runs/${this.#runId}/retry?wait=false`);
    location.hash = runLink(runId);
  }
}

/** @param {Visit} visit */
export const runScreen = (visit) => new RunView(visit).element;
