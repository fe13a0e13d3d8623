// The schedules, with their next and last runs.

/** @import { Schedule, Visit } from "./types.js" */
import { Resource } from "./api.js";
import { el, redraw, syncRows } from "./dom.js";
import { count, dotted, moment } from "./format.js";
import { runLink, runsLink } from "./links.js";
import { Problem } from "./poll.js";
import { badge } from "./states.js";
import { visible } from "./text.js";

/** @param {Schedule} schedule */
function drawSchedule({ workflowId, cron, every, timezone, nextAt, lastRun, skipped, failuresInARow }) {
  const rule = cron ? [el("code", {}, cron), ` in ${timezone}`] : `every ${every}`;
  const last = lastRun && [
    el("a", { href: runLink(lastRun.runId) }, moment(lastRun.dueAt)),
    " ",
    badge(lastRun.status),
    lastRun.unchanged && el("small", {}, " unchanged"),
  ];
  const trouble = dotted(
    failuresInARow > 0 && `${count(failuresInARow, "failure")} in a row`,
    skipped > 0 && `${count(skipped, "time")} skipped`,
  );
  return [
    el(
      "div",
      {},
      el("a", { class: "name", href: runsLink({ workflow: workflowId }) }, visible(workflowId)),
      el("small", {}, rule),
    ),
    el(
      "div",
      {},
      el("small", {}, "Next run"),
      el("p", {}, nextAt ? moment(nextAt, { timeZoneName: "short" }) : "none"),
    ),
    el("div", {}, el("small", {}, "Last run"), el("p", {}, last ?? "none yet")),
    el("p", { class: "trouble", "data-tone": failuresInARow > 0 ? "bad" : "wait" }, trouble),
  ];
}

/** @param {Visit} visit */
export function schedulesScreen({ signal }) {
  /** @type {Resource<Schedule[]>} */
  const schedules = new Resource("v1/schedules");
  const list = el("ul", {
    class: "rows schedules",
    hidden: true,
    "data-empty": "No workflow has a schedule.",
  });
  const problem = new Problem();
  problem.poll(signal, async () => {
    syncRows(
      list,
      await schedules.read(),
      ({ workflowId }) => workflowId,
      (row, schedule) => redraw(row, schedule, () => drawSchedule(schedule)),
    );
    list.hidden = false;
  });
  return el(
    "section",
    {},
    el("header", { class: "title" }, el("h1", {}, "Schedules")),
    problem.element,
    list,
  );
}
