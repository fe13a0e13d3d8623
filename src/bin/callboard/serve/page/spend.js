// What has been spent of each budget that counts by period.

/** @import { Budget, Period, Visit } from "./types.js" */
/** @import { Measure } from "./chart.js" */
import { Resource } from "./api.js";
import { drawChart, periodName, toneOf } from "./chart.js";
import { el, redraw, syncRows } from "./dom.js";
import { labelled } from "./fields.js";
import { dotted, money } from "./format.js";
import { Problem } from "./poll.js";
import { visible } from "./text.js";

/** A budget may be kept apart for each of thousands of customers. */
const MOST_CHARTS = 24;

const CURRENT = { hour: "this hour", day: "today", week: "this week", month: "this month" };

/** @param {number} amount */
const whole = (amount) => amount.toLocaleString();

/**
 * What a budget limits.
 * @param {Budget} budget
 * @returns {Measure[]}
 */
function measuresOf({ maxCost, maxCalls, maxTokens }) {
  /** @type {(Omit<Measure, "limit"> & { limit?: number | null })[]} */
  const all = [
    { name: "cost", limit: maxCost, of: ({ cost }) => cost, format: money },
    { name: "calls", limit: maxCalls, of: ({ calls }) => calls, format: whole },
    { name: "tokens", limit: maxTokens, of: ({ tokens }) => tokens, format: whole },
  ];
  return all.flatMap(({ limit, ...measure }) => (typeof limit === "number" ? [{ limit, ...measure }] : []));
}

/**
 * @param {Budget} budget
 * @param {Measure} measure
 */
function spentNow({ periods }, { of }) {
  const last = periods.at(-1);
  return last && Date.now() < Date.parse(last.end) ? of(last) : 0;
}

/** @param {Budget} budget */
const fullness = (budget) =>
  Math.max(0, ...measuresOf(budget).map((measure) => spentNow(budget, measure) / measure.limit || 0));

/** @param {Budget} budget */
const keyOf = (budget) => JSON.stringify({ ...budget, periods: undefined });

/** @param {Budget} budget */
function drawTable(budget) {
  const cells = (/** @type {Period} */ { start, cost, calls, tokens }) => [
    periodName(budget, start),
    money(cost),
    whole(calls),
    whole(tokens),
  ];
  const head = el(
    "tr",
    {},
    ["From", "Cost", "Calls", "Tokens"].map((name) => el("th", {}, name)),
  );
  const rows = budget.periods.toReversed().map((period) =>
    el(
      "tr",
      {},
      cells(period).map((cell) => el("td", {}, cell)),
    ),
  );
  return el("table", {}, head, rows);
}

/** @param {Budget} budget */
function drawBudget(budget) {
  const { workflowId, nodeId, agent, by, per, timezone, periods } = budget;
  const measures = measuresOf(budget).map((measure) => {
    const { name, limit, format } = measure;
    const spent = spentNow(budget, measure);
    const figure = el(
      "p",
      { class: "figure", "data-tone": toneOf(spent, limit) },
      el("b", {}, format(spent)),
      ` of ${format(limit)} ${name} ${CURRENT[per]}`,
    );
    if (spent >= limit) figure.append(" ", el("span", { class: "badge" }, "used up"));
    return [figure, periods.length > 0 && drawChart(budget, measure)];
  });
  return [
    el(
      "header",
      {},
      el("h2", {}, visible(dotted(workflowId, by))),
      el("small", {}, visible(dotted(agent ?? nodeId, `per ${per}`, timezone))),
    ),
    ...measures,
    periods.length > 0 && el("details", {}, el("summary", {}, "As a table"), drawTable(budget)),
  ];
}

/** @param {Visit} visit */
export function spendScreen({ signal }) {
  /** @type {Resource<Budget[]>} */
  const spend = new Resource("v1/spend");
  const list = el("ul", { class: "budgets", hidden: true });
  const filter = el("input", { type: "search", placeholder: "Workflow or customer", input: show });
  const rest = el("p", { class: "muted" });
  const problem = new Problem();
  /** @type {Map<string, Budget>} The fullest come first, and each then keeps its place. */
  let budgets = new Map();

  function show() {
    const wanted = filter.value.trim().toLowerCase();
    const found = [...budgets.values()].filter(({ workflowId, by }) =>
      dotted(workflowId, by).toLowerCase().includes(wanted),
    );
    syncRows(list, found.slice(0, MOST_CHARTS), keyOf, (card, budget) => {
      card.className = "card";
      redraw(card, [budget, fullness(budget)], () => drawBudget(budget));
    });
    list.hidden = false;
    list.dataset.empty = wanted
      ? "No budget matches."
      : "No budget counts by period. Give one a “per”, such as day, to see it here.";
    rest.textContent =
      found.length > MOST_CHARTS
        ? `${whole(found.length - MOST_CHARTS)} more are not shown. Find them by name.`
        : "";
  }

  problem.poll(signal, async () => {
    const latest = (await spend.read()).toSorted((a, b) => fullness(b) - fullness(a));
    const keys = new Set(latest.map(keyOf));
    budgets = new Map([...budgets].filter(([key]) => keys.has(key)));
    for (const budget of latest) budgets.set(keyOf(budget), budget);
    show();
  });
  const header = el("header", { class: "title" }, el("h1", {}, "Spend"));
  return el(
    "section",
    {},
    header,
    el("div", { class: "filters" }, labelled("Find", filter)),
    problem.element,
    list,
    rest,
  );
}
