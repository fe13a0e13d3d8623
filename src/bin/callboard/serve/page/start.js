// Starting a run.

/** @import { Visit, Workflow } from "./types.js" */
import { messageOf, path } from "./api.js";
import { composer } from "./composer.js";
import { el, fill } from "./dom.js";
import { labelled } from "./fields.js";
import { drawGraph, graphFrame } from "./graph.js";
import { parse } from "./json.js";
import { runLink } from "./links.js";

/** @param {string} text */
function parseInput(text) {
  try {
    return parse(text);
  } catch (error) {
    throw new Error(`this is not JSON: ${messageOf(error)}`, { cause: error });
  }
}

/**
 * @param {Visit} visit
 * @param {Workflow[]} workflows
 */
export function startScreen({ query }, workflows) {
  const options = workflows.map(({ workflowId: value }) =>
    el("option", { value, selected: value === query.get("workflow") }, value),
  );
  const workflow = el("select", { change: describe }, options);
  const asJson = el("input", { type: "checkbox", change: describe });
  const description = el("p", { class: "muted" });
  const frame = graphFrame();
  const { element, box, picker } = composer({
    label: "Message",
    action: "Start",
    rows: 5,
    request: (text, id) => ({
      url: path`v1/workflows/${workflow.value}/runs?wait=false`,
      input: asJson.checked ? parseInput(text) : { message: text, sessionId: id },
    }),
    onStart: ({ runId }) => (location.hash = runLink(runId)),
  });

  function describe() {
    const chosen = workflows[workflow.selectedIndex];
    description.textContent = chosen?.description ?? "";
    fill(frame, chosen && drawGraph(chosen));
    picker.offer(chosen?.takesFiles && !asJson.checked);
  }
  describe();
  asJson.addEventListener("change", () => box.classList.toggle("code", asJson.checked));
  const mode = el("label", { class: "tick" }, asJson, "Give the whole input as JSON");
  const card = el(
    "div",
    { class: "card" },
    labelled("Workflow", workflow),
    mode,
    element,
    description,
    frame,
  );
  return el("section", { class: "narrow" }, el("header", { class: "title" }, el("h1", {}, "New run")), card);
}
