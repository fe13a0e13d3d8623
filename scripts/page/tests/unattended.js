// What an operator looks at after leaving runs alone: failures to retry, schedules and spend.

import assert from "node:assert/strict";
import { button, hasStatus, refund, scenario, shows, until } from "./scene.js";
import { addSchedulesAndBudgets } from "./workflows.js";

scenario("a failed run is retried once, and what it had done is shown as reused", async (scene) => {
  const { runId, inputs } = await scene.askAgent("A refund", refund(15));
  scene.outside.isModelDown = true;
  await scene.api(`inputs/${inputs[0].id}/answer`, { decision: "approve" });
  const dana = await scene.open("dana", `#/runs/${runId}`);
  await shows(dana.locator(".notice"), "the model is being repaired");
  assert(await button(dana, "Cancel").isDisabled());
  scene.outside.isModelDown = false;
  await button(dana, "Retry").dblclick();
  await hasStatus(dana, "succeeded");
  await shows(dana.locator(".facts"), `Retry of${runId}`);
  await shows(dana.locator(".timeline > li"), /refund.*reused from an earlier run.*Refunded 15/);
  assert.deepEqual([(await scene.api("runs")).length, scene.outside.calls.length], [2, 1]);
});

scenario("a schedule shows its next run, its last and its failures", async (scene) => {
  addSchedulesAndBudgets(scene.workflows);
  await scene.serve();
  const dana = await scene.open("dana", "#/schedules");
  const row = (/** @type {string} */ name) => dana.locator(".schedules > li", { hasText: name });
  await shows(row("digest"), /0 3 1 1 \* in Europe\/Berlin.*Next run1 Jan.*Last runnone yet/);
  await shows(row("watch"), /every 1s.*failed.*failures in a row/);
  await row("watch").getByRole("link", { name: "watch" }).click();
  await shows(dana.locator(".runs > li"), "Check the queue");
});

scenario("spend is drawn against its budget, apart for each customer", async (scene) => {
  addSchedulesAndBudgets(scene.workflows);
  // Only at the turn of a month can the runs fall into two periods.
  const [ofAll, ofEach] = scene.workflows.support.nodes[1].config.budget;
  ofAll.per = ofEach.per = "month";
  ofEach.maxCalls = 3;
  await scene.serve();
  for (const customer of ["ada", "ada", "ada", "<b>bo</b>"])
    await scene.run("support", { message: "Hello", sessionId: "s", customer });
  const dana = await scene.open("dana", "#/spend");
  const card = (/** @type {string} */ name) => dana.locator(".budgets > li", { hasText: name });
  await shows(card("ada"), "3 of 3 calls this month used up");
  await shows(card("<b>bo</b>"), "1 of 3 calls this month");
  await shows(card("of 0.05 cost"), "limit 0.05");
  const heightIn = async (/** @type {string} */ name) =>
    Number(await card(name).locator("rect").last().getAttribute("height"));
  assert.equal(await heightIn("ada"), 3 * (await heightIn("<b>bo</b>")));
  await dana.getByLabel("Find").fill("ADA");
  await until(async () => (await dana.locator(".budgets > li").count()) === 1);
  await dana.getByText("As a table").click();
  await shows(dana.getByRole("row"), /\d{4}0\.\d+3/);
});
