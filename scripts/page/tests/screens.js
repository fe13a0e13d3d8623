// Every screen fits a desktop and a phone, in light and dark. `docs/page.png` is `run-desktop-light.png`.

/** @import { Page } from "playwright-core" */
import assert from "node:assert/strict";
import { button, cardWith, keyOf, refund, scenario, shoot, shows, signIn } from "./scene.js";
import { addSchedulesAndBudgets } from "./workflows.js";

const DAY_MS = 24 * 3600 * 1000;

/**
 * Adds two weeks before each period that the server reports, since a test cannot wait for them.
 * @param {Page} page
 */
function withHistory(page) {
  const shares = [0.3, 0.5, 0.45, 0.85, 1, 0.6, 0, 0.2, 0.55, 0.4, 0.7, 0.5, 0.35];
  return page.route("**/v1/spend", async (route) => {
    const budgets = await (
      await route.fetch({ headers: { authorization: route.request().headers().authorization } })
    ).json();
    for (const { periods, maxCost = 0.01, maxCalls = 20 } of budgets) {
      if (periods.length === 0) continue;
      const daysAgo = (/** @type {number} */ days) => new Date(Date.parse(periods[0].start) - days * DAY_MS);
      const earlier = shares.map((share, at) => {
        const calls = Math.round(share * maxCalls);
        return {
          start: daysAgo(at + 1),
          end: daysAgo(at),
          cost: share * maxCost,
          calls,
          tokens: 700 * calls,
        };
      });
      periods.unshift(...earlier.reverse());
    }
    await route.fulfill({ json: budgets });
  });
}

/**
 * @param {Page} page
 * @param {string} name
 */
async function shootEveryWay(page, name) {
  const grounds = new Set();
  await page.mouse.move(0, 0);
  for (const [device, width] of Object.entries({ phone: 360, desktop: 1200 })) {
    await page.setViewportSize({ width, height: 760 });
    for (const colorScheme of /** @type {const} */ (["dark", "light"])) {
      await page.emulateMedia({ colorScheme });
      assert(
        await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth),
        `${name} is too wide`,
      );
      grounds.add(await page.evaluate(() => getComputedStyle(document.body).backgroundColor));
      await page.evaluate(() => scrollTo(0, 0));
      await shoot(page, `${name}-${device}-${colorScheme}`);
    }
  }
  assert.equal(grounds.size, 2);
}

scenario("every screen fits a desktop and a phone, in light and dark", async (scene) => {
  addSchedulesAndBudgets(scene.workflows);
  scene.workflows.watch.schedule.every = "3s";
  await scene.serve();
  const message = "My desk lamp arrived broken. Can I have my money back?";
  scene.outside.replies.set("Has order 7 been delivered?", [{ text: "Yes, it was delivered on Tuesday." }]);
  scene.outside.replies.set(message, [
    {
      text: "I am sorry to hear that. Let me look at your order.",
      calls: [{ tool: "lookup", arguments: { order: 7 } }],
    },
    { text: "It is within the returns period, so I will refund it in full.", calls: [refund(49)] },
  ]);
  await scene.run("support", { message: "Has order 7 been delivered?", sessionId: "ada-1", customer: "ada" });
  const { runId } = await scene.run("support", { message, sessionId: "ada-1", customer: "ada" });
  const body = "Dear Bo,\n\nYour parcel left us today.\n\nThe shop";
  await scene.askAgent("Please confirm by email", {
    tool: "email",
    arguments: { to: "bo@exam\u200bple.test", body },
  });
  await scene.askAgent("Pick up my return", { tool: "ship", arguments: { order: 12 } });
  await scene.run("triage", { message: "Which team should take this complaint?" });

  const page = await scene.open("");
  await withHistory(page);
  await page.getByRole("dialog").waitFor();
  await shootEveryWay(page, "sign-in");
  await signIn(page, keyOf("dana"));
  await button(cardWith(page, "Which team"), "billing").click();
  await shows(cardWith(page, "Which team"), "dana answered");
  await shootEveryWay(page, "inbox");
  for (const [name, address, ready] of [
    ["runs", "#/runs", ".runs a"],
    ["schedules", "#/schedules", ".schedules .badge"],
    ["spend", "#/spend", ".chart"],
    ["start", "#/start?workflow=support", ".node"],
    [
      "conversation",
      "#/conversations/ada-1?workflow=support&caller=webshop",
      "button.primary[aria-disabled=false]",
    ],
    ["run", `#/runs/${runId}`, ".run button.primary[aria-disabled=false]"],
  ]) {
    await scene.go(page, address);
    await page.locator(ready).first().waitFor();
    await shootEveryWay(page, name);
  }
});
