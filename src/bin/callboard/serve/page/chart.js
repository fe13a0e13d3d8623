// Spend over time, as one bar for each period under a line for the limit.

/** @import { Budget, Period } from "./types.js" */
import { el, svg } from "./dom.js";

/** The fewest periods that the chart has room for, so that one alone is not a wall. */
const FEWEST_PERIODS = 14;
const HEIGHT = 120;
/** Room above the highest bar or line, for the limit's label. */
const HEADROOM = 18;

/**
 * @typedef {object} Measure
 * @property {string} name
 * @property {number} limit
 * @property {(period: Period) => number} of
 * @property {(amount: number) => string} format
 */

/**
 * The period that has `time`, in the budget's own time zone.
 * @param {Budget} budget
 * @param {string | number} time
 */
export function periodName({ per, timezone }, time) {
  /** @type {Intl.DateTimeFormatOptions} */
  const parts =
    per === "month"
      ? { month: "short", year: "numeric" }
      : { month: "short", day: "numeric", hour: per === "hour" ? "numeric" : undefined };
  return new Date(time).toLocaleString(undefined, { ...parts, timeZone: timezone });
}

/**
 * @param {number} amount
 * @param {number} limit
 */
export function toneOf(amount, limit) {
  if (amount >= limit) return "bad";
  return amount >= 0.8 * limit ? "wait" : "accent";
}

/**
 * Periods in which nothing was spent may be missing, so bars are placed by their times.
 * @param {Budget} budget It has a period at least.
 * @param {Measure} measure
 */
export function drawChart(budget, { name, limit, of, format }) {
  const { periods } = budget;
  const last = periods[periods.length - 1];
  const length = Date.parse(last.end) - Date.parse(last.start);
  const end = Math.max(Date.parse(last.end), Date.now());
  const start = Math.min(Date.parse(periods[0].start), Date.parse(last.end) - FEWEST_PERIODS * length);
  const top = Math.max(limit, ...periods.map(of)) || 1;
  const share = (/** @type {number} */ ms) => `${(100 * ms) / (end - start)}%`;
  const heightOf = (/** @type {number} */ amount) => (amount / top) * (HEIGHT - HEADROOM);

  const bars = periods.map((period) => {
    const amount = of(period);
    const height = amount > 0 ? Math.max(2, heightOf(amount)) : 0;
    const x = share(Date.parse(period.start) - start + 0.15 * length);
    const title = svg("title", {}, `${periodName(budget, period.start)}: ${format(amount)}`);
    return svg(
      "rect",
      {
        x,
        width: share(0.7 * length),
        y: HEIGHT - height,
        height,
        rx: 2,
        "data-tone": toneOf(amount, limit),
      },
      title,
    );
  });
  const y = HEIGHT - heightOf(limit);
  const picture = svg(
    "svg",
    {
      width: "100%",
      height: HEIGHT,
      role: "img",
      "aria-label": `${name} per ${budget.per}, against a limit of ${format(limit)}`,
    },
    bars,
    svg("line", { x1: 0, x2: "100%", y1: y, y2: y }),
    svg("text", { x: 0, y: y - 6 }, `limit ${format(limit)}`),
  );
  const axis = el(
    "figcaption",
    {},
    el("small", {}, periodName(budget, start + length / 2)),
    el("small", {}, "now"),
  );
  return el("figure", { class: "chart" }, picture, axis);
}
