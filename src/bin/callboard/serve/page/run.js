// One run: its graph, its text as it is written, and its steps.

import { follow, get, path, post } from "./api.js";
import { attempt, badge, block, cost, count, duration, el, moment, pause, plain, sync, tokens } from "./dom.js";
import { drawGraph } from "./graph.js";

const ENDED = ["SUCCESS", "FAILURE", "CANCELLED"];

const titled = (title, value) => value != null && el("div", {}, el("h4", {}, title), block(value));

const unknownCalls = (calls) => [
  el("p", {}, `${count(calls.length, "tool call")} may or may not have run. Check before you repeat any.`),
  ...calls.map((call) => block(`${call.tool} ${JSON.stringify(call.arguments)}`)),
];

function stepState(step) {
  if (step.failure) return "FAILURE";
  if ("output" in step) return "SUCCESS";
  return step.kind === "question" ? "WAITING" : "RUNNING";
}

const turnText = ({ content, actions = [] }) =>
  [content, ...actions.map((call) => `→ ${call.tool} ${JSON.stringify(call.arguments)}`)].filter(Boolean).join("\n");

/** A step's input and output. A model's are put as the conversation that they are. */
function sidesOf({ kind, request, output }) {
  // A state machine's prompt is a model step too, but is a tool call that gives text.
  if (kind !== "model" || !(request?.messages || output?.turn)) return [request, output];
  const system = request?.system ? [{ role: "system", content: request.system }] : [];
  const turns = request && [...system, ...request.messages].map((turn) => `${turn.role}: ${turnText(turn)}`);
  return [turns?.join("\n\n"), output && turnText(output.turn)];
}

function drawStep(row, step) {
  const state = stepState(step);
  if (row.dataset.state === state) return;
  row.dataset.state = state;
  const spent = step.usage.inputTokens + step.usage.outputTokens > 0;
  const facts = [step.output?.responder, spent && tokens(step.usage), ENDED.includes(state) && duration(step.durationMs)];
  row.firstChild.replaceChildren(
    el("span", { class: "dot", role: "img", "aria-label": state.toLowerCase() }),
    el("b", {}, step.nodeId),
    el("span", { class: "grow" }, [step.kind, step.request?.tool ?? step.request?.model].filter(Boolean).join(" ")),
    el("span", { class: "muted" }, facts.filter(Boolean).join(" · ")));
  const [input, output] = sidesOf(step);
  row.lastChild.replaceChildren(
    ...[titled("Input", input), titled("Output", output), titled("Error", step.failure?.cause)].filter(Boolean));
}

/** What models say and tools are asked, in order. */
class Transcript {
  element = el("div", { class: "transcript", role: "log" });
  /** By message, the passage that is being written. */
  #open = new Map();

  #add(speaker, kind, text = "") {
    const passage = el("div", { class: `passage ${kind}` }, el("b", {}, speaker), el("p", {}, text));
    this.element.append(passage);
    return passage;
  }

  hear({ type, nodeId, messageId, ...event }) {
    const [said, thought] = [`${messageId} text`, `${messageId} reasoning`];
    if (type === "text" || type === "reasoning") {
      const key = type === "text" ? said : thought;
      if (!this.#open.has(key)) this.#open.set(key, this.#add(nodeId, type));
      return this.#open.get(key).lastChild.append(event.text);
    }
    for (const key of [said, thought]) {
      if (type === "retry") this.#open.get(key)?.remove();
      this.#open.delete(key);
    }
    if (type === "retry") this.#add(nodeId, "aside", `attempt ${event.attempt}, after: ${event.error}`);
    if (type === "toolResult" || type === "notice") this.#add(event.tool ?? nodeId, "aside", event.text);
  }

  /** Shows what the journal holds, in place of events that are no longer kept. */
  restore(steps) {
    this.element.replaceChildren();
    this.#open.clear();
    for (const { kind, nodeId, output } of steps) {
      const text = typeof output === "string" ? output : output?.turn?.content;
      if (kind === "model" && text) this.#add(nodeId, "text", text);
    }
  }
}

class RunView {
  #head = el("div", { class: "spread" });
  #facts = el("p", { class: "muted" });
  #error = el("p", { class: "failure" });
  #advice = el("p", { class: "muted advice" });
  #unknown = el("div", { class: "warning unknown" });
  #steps = el("div", { class: "steps", "data-empty": "No steps yet." });
  #ends = el("div", { class: "pair" });
  #transcript = new Transcript();
  /** By node, what events have told of it. They know of nodes that take no steps. */
  #heard = new Map();
  #graph;
  #run;

  constructor(element, run, workflow) {
    const known = [...new Set(run.steps.map((step) => step.nodeId))].map((nodeId) => ({ nodeId, type: "" }));
    this.nodes = workflow?.nodes ?? known;
    this.#graph = drawGraph({ nodes: this.nodes, edges: workflow?.edges ?? [] });
    this.cancel = el("button", { click: () => attempt(element, () => post(path`v1/runs/${run.runId}/cancel`)) }, "Cancel");
    this.#advice.append("Once that is put right, it goes on ", ...(run.tag?.startsWith("serve:")
      ? ["by itself."] : ["with ", el("code", {}, `callboard resume ${run.runId}`)]));
    this.#head.append(el("h2", {}, run.workflowId), el("span", { class: "grow", role: "status" }), this.cancel);
    element.replaceChildren(this.#head, this.#facts, el("p", { class: "problem", role: "alert" }), this.#error, this.#advice, this.#unknown,
      el("div", { class: "graph", tabindex: 0 }, this.#graph.picture), this.#transcript.element,
      el("h3", {}, "Steps"), this.#steps, this.#ends);
    this.show(run);
  }

  get hasEnded() {
    return ENDED.includes(this.#run.status);
  }

  show(run) {
    const changed = run.status !== this.#run?.status;
    this.#run = run;
    const took = run.endedAt && duration(new Date(run.endedAt) - new Date(run.startedAt));
    const caller = run.caller && `for ${plain(run.caller)}`;
    const facts = [caller, moment(run.startedAt), took, count(run.usage.calls, "call"), tokens(run.usage), cost(run.usage), run.runId];
    this.#facts.textContent = facts.filter(Boolean).join(" · ");
    this.#error.textContent = run.error ?? "";
    const unknown = JSON.stringify(run.unknownCalls);
    if (this.#unknown.dataset.calls !== unknown) {
      this.#unknown.dataset.calls = unknown;
      this.#unknown.replaceChildren(...(run.unknownCalls.length > 0 ? unknownCalls(run.unknownCalls) : []));
    }
    this.#advice.hidden = run.status !== "PAUSED";
    this.cancel.hidden = this.hasEnded;
    sync(this.#steps, run.steps, (step) => step.key,
      () => el("details", {}, el("summary"), el("div", { class: "pair" })), drawStep);
    if (changed) {
      this.#head.querySelector("[role=status]").replaceChildren(badge(run.status));
      const results = run.results.map(({ nodeId, payload }) => titled(`Result of ${nodeId}`, payload));
      this.#ends.replaceChildren(...[titled("Input of the run", run.input), ...results].filter(Boolean));
    }
    this.#colour();
  }

  hear(event) {
    if (event.type === "snapshot") this.#transcript.restore(event.steps);
    if (!event.nodeId) return;
    this.#transcript.hear(event);
    const ended = event.error ? "FAILURE" : "SUCCESS";
    this.#heard.set(event.nodeId, event.type === "nodeEnd" ? ended : "RUNNING");
    this.#colour();
  }

  #colour() {
    const { steps, inputs, results } = this.#run;
    const states = new Map([
      ...steps.map((step) => [step.nodeId, stepState(step)]),
      ...this.#heard,
      ...results.map(({ nodeId }) => [nodeId, this.#heard.get(nodeId) === "FAILURE" ? "FAILURE" : "SUCCESS"]),
      ...inputs.map(({ nodeId }) => [nodeId, "WAITING"]),
    ]);
    for (const { nodeId } of this.nodes) {
      const state = states.get(nodeId) ?? "";
      this.#graph.setState(nodeId, this.hasEnded && !ENDED.includes(state) ? "" : state);
    }
  }
}

/** Shows a run in `element` until `signal` fires. `onChange` is called when it waits or ends. */
export async function showRun(element, runId, workflows, signal, onChange) {
  const read = () => get(path`v1/runs/${runId}/journal`);
  const run = await read();
  if (signal.aborted) return;
  const view = new RunView(element, run, workflows.find(({ workflowId }) => workflowId === run.workflowId));
  let stale = false;
  follow(runId, signal, (event) => {
    view.hear(event);
    stale ||= event.type !== "text" && event.type !== "reasoning";
    if (event.type === "waiting" || event.type === "runEnd") onChange();
  });
  // Steps that begin make no event, so the journal is also read now and then.
  const keepFresh = async () => {
    for (let tick = 1; !signal.aborted && !view.hasEnded; tick++) {
      await pause(250);
      if (!stale && (tick % 8 || document.hidden)) continue;
      stale = false;
      await read().then((run) => view.show(run), () => {});
    }
  };
  keepFresh();
}
