// Finding runs. The filters are in the address, so that a search can be kept and passed on.

/** @import { Report, Run, RunStatus, Visit, Workflow } from "./types.js" */
import { get, path, Resource, withQuery } from "./api.js";
import { el, isOnScreen, redraw, setVisible, syncRows } from "./dom.js";
import { labelled } from "./fields.js";
import { clipped, moment, money } from "./format.js";
import { messageIn, runLink, runsLink } from "./links.js";
import { Problem } from "./poll.js";
import { badge, hasEnded, STATES } from "./states.js";
import { visible } from "./text.js";

const PAGE_SIZE = 50;

/** @type {RunStatus[]} */
const STATUSES = ["RUNNING", "WAITING", "QUEUED", "PAUSED", "SUCCESS", "FAILURE", "CANCELLED"];
const PERIODS = [
  ["1h", "the last hour"],
  ["1d", "the last day"],
  ["7d", "the last week"],
  ["30d", "the last 30 days"],
];

/** @param {Run} run */
function drawRun({ runId, workflowId, status, unchanged, input, abridged, caller, startedAt, usage }) {
  return el(
    "a",
    { href: runLink(runId) },
    badge(status),
    el("b", {}, visible(workflowId)),
    el(
      "span",
      { class: "message" },
      unchanged && "Unchanged: ",
      abridged && input === null ? el("small", {}, "a large input") : visible(clipped(messageIn(input), 200)),
    ),
    el("small", { class: "caller" }, visible(caller ?? "")),
    el("small", { class: "cost" }, usage.cost > 0 && `cost ${money(usage.cost)}`),
    el("small", { class: "time" }, moment(startedAt)),
  );
}

/** The runs that pass one set of filters. */
class Results {
  #list = el("ul", { class: "rows runs", "data-empty": "Looking…" });
  #loading = new Problem();
  #paging = new Problem();
  #older = el(
    "button",
    { hidden: true, click: () => this.#paging.attempt(() => this.#showOlder()) },
    "Show older runs",
  );
  element = el(
    "div",
    { class: "stack" },
    this.#loading.element,
    this.#list,
    this.#older,
    this.#paging.element,
  );
  /** Offers the runs that were held back, so that the list would not move. */
  newer = el("button", { class: "invisible", click: () => this.#showNewest() }, "Show new runs");
  #filters;
  #firstPage;
  /** @type {Run[] | undefined} */
  #newest;
  /** @type {Run[]} */
  #shown = [];

  /**
   * @param {Record<string, string>} filters
   * @param {AbortSignal} signal
   */
  constructor(filters, signal) {
    this.#filters = filters;
    this.#firstPage = /** @type {Resource<Run[]>} */ (new Resource(this.#pageUrl()));
    this.#loading.poll(signal, () => this.#refresh(Boolean(filters.q)));
  }

  /** @param {string} [before] */
  #pageUrl(before) {
    return withQuery("v1/runs", { ...this.#filters, limit: PAGE_SIZE, before });
  }

  /** Whether nobody can be about to open a row. A finger gives no sign that it is coming. */
  get #mayMove() {
    const isInUse =
      this.#list.matches(":hover, :focus-within") || scrollY > 0 || matchMedia("(hover: none)").matches;
    return this.#shown.length === 0 || (this.#shown.length <= PAGE_SIZE && !isInUse);
  }

  /** @param {boolean} isSearch A search is too much work to make again and again. */
  async #refresh(isSearch) {
    const isFirst = !this.#newest;
    if (isFirst || !isSearch) this.#newest = await this.#firstPage.read();
    if (isFirst || (!isSearch && this.#mayMove)) return this.#showNewest();

    const fresh = new Map(isSearch ? [] : this.#newest?.map((run) => [run.runId, run]));
    const updates = this.#shown.map(async (run, at) => {
      const isStale = !fresh.has(run.runId) && !hasEnded(run) && isOnScreen(this.#list.children[at]);
      /** @type {Report | undefined} */
      const report = isStale ? await get(path`v1/runs/${run.runId}`) : fresh.get(run.runId);
      Object.assign(run, report);
    });
    await Promise.all(updates);
    this.#draw();
  }

  #showNewest() {
    this.#shown = [...(this.#newest ?? [])];
    this.#older.hidden = this.#shown.length < PAGE_SIZE;
    this.#draw();
  }

  async #showOlder() {
    /** @type {Run[]} */
    const page = await get(this.#pageUrl(this.#shown.at(-1)?.runId));
    const first = this.#shown.length;
    this.#shown.push(...page);
    this.#older.hidden = page.length < PAGE_SIZE;
    this.#draw();
    this.#list.children[first]?.querySelector("a")?.focus({ preventScroll: true });
  }

  #draw() {
    this.#list.dataset.empty = Object.keys(this.#filters).length > 0 ? "No run matches." : "No runs yet.";
    syncRows(
      this.#list,
      this.#shown,
      ({ runId }) => runId,
      (row, run) => redraw(row, [run.status, run.usage.cost], () => drawRun(run)),
    );
    const ids = new Set(this.#shown.map(({ runId }) => runId));
    setVisible(this.newer, this.#newest?.some(({ runId }) => !ids.has(runId)) ?? false);
  }
}

/**
 * A list to choose from. It also offers the value that it is given, if that is none of its own.
 * @param {string} name
 * @param {string[][]} choices Values and their labels.
 * @param {URLSearchParams} query
 */
function select(name, choices, query) {
  const chosen = query.get(name) ?? "";
  const all = new Map([
    ["", "any"],
    [chosen, chosen || "any"],
    ...choices.map(([value, label]) => /** @type {const} */ ([value, label])),
  ]);
  return el(
    "select",
    { name },
    [...all].map(([value, label]) => el("option", { value, selected: value === chosen }, label)),
  );
}

/**
 * @param {Visit} visit
 * @param {Workflow[]} workflows
 */
export function runsScreen({ query, signal }, workflows) {
  const form = el(
    "form",
    { class: "filters", role: "search" },
    labelled(
      "Search",
      el("input", {
        name: "q",
        type: "search",
        value: query.get("q"),
        placeholder: "Text, then Enter",
        enterkeyhint: "search",
      }),
    ),
    labelled(
      "Status",
      select(
        "status",
        STATUSES.map((status) => [status, STATES[status].word]),
        query,
      ),
    ),
    labelled(
      "Workflow",
      select(
        "workflow",
        workflows.map(({ workflowId }) => [workflowId, workflowId]),
        query,
      ),
    ),
    labelled("Started in", select("since", PERIODS, query)),
    labelled(
      "Conversation",
      el("input", { name: "session", value: query.get("session"), placeholder: "any" }),
    ),
    el("button", { hidden: true }),
  );
  const header = el("header", { class: "title" });
  const title = el("h1", {}, "Runs");
  const found = el("div");
  let search = new AbortController();
  let searched = "";

  /** @param {Event} [event] */
  function apply(event) {
    event?.preventDefault();
    const fields = [...new FormData(form)].map(([name, value]) => [name, String(value).trim()]);
    const filters = Object.fromEntries(fields.filter(([, value]) => value));
    if (event?.type === "change" && runsLink(filters) === searched) return;
    searched = runsLink(filters);
    if (event) history.replaceState(null, "", searched);
    search.abort();
    search = new AbortController();
    const results = new Results(filters, AbortSignal.any([signal, search.signal]));
    header.replaceChildren(title, results.newer);
    found.replaceChildren(results.element);
  }
  form.addEventListener("submit", apply);
  form.addEventListener("change", apply);
  apply();
  return el("section", {}, header, form, found);
}
