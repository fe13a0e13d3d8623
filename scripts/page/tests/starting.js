// Starting a run is safe to do twice, and all of it can be done by keyboard.

/** @import { Locator, Page } from "playwright-core" */
import assert from "node:assert/strict";
import { button, hasStatus, keyOf, refund, scenario, shows, until } from "./scene.js";

/**
 * @param {Page} page
 * @param {Locator} target
 */
async function tabTo(page, target) {
  await target.waitFor();
  for (
    let presses = 0;
    !(await target.evaluate((element) => element === document.activeElement));
    presses++
  ) {
    assert(presses < 30, `${target} cannot be reached by keyboard`);
    await page.keyboard.press("Tab");
  }
}

scenario("a double click, a lost reply and an empty box start no run too many", async (scene) => {
  const messages = async () => (await scene.api("runs")).map((/** @type {any} */ run) => run.input.message);
  const dana = await scene.open("dana", "#/start?workflow=support");
  await dana.getByLabel("Message").fill(" \n");
  await button(dana, "Start").click();
  await shows(dana.getByRole("alert"), "Write something first.");

  await dana.getByLabel("Message").fill("[urgent] my order");
  await button(dana, "Start").dblclick();
  await hasStatus(dana, "succeeded");
  assert.deepEqual(await messages(), ["[urgent] my order"]);

  await dana.goBack();
  scene.proxy.losesReplies = true;
  await dana.getByLabel("Message").fill("Only once");
  await button(dana, "Start").click();
  await shows(dana.getByRole("alert"), "Press Start again: it will not run twice.");
  scene.proxy.losesReplies = false;
  await button(dana, "Start").click();
  await shows(dana.locator(".input"), "Only once");
  assert.deepEqual(await messages(), ["Only once", "[urgent] my order"]);
});

scenario("an input is JSON only when that is asked for", async (scene) => {
  const dana = await scene.open("dana", "#/start");
  await dana.getByLabel("Workflow").selectOption("refunds");
  await dana.getByLabel("as JSON").check();
  await dana.getByLabel("Message").fill("{oops");
  await button(dana, "Start").click();
  await shows(dana.getByRole("alert"), "This is not JSON");
  await dana.getByLabel("Message").fill('{"items": [{"order": 9007199254740993}]}');
  await button(dana, "Start").click();
  await shows(dana.locator(".question"), "9007199254740993");
});

scenario(
  "by keyboard alone, one signs in, starts a run, approves its call and dismisses the card",
  async (scene) => {
    scene.outside.replies.set("A refund", [{ calls: [refund(15)] }, { text: "It is on its way." }]);
    const page = await scene.open("");
    await page.getByLabel("Key", { exact: true }).waitFor();
    await page.keyboard.type(`${keyOf("dana")}\n`);
    await tabTo(page, page.getByRole("link", { name: "New run" }));
    await page.keyboard.press("Enter");
    await tabTo(page, page.getByLabel("Workflow"));
    await page.keyboard.type("support");
    await tabTo(page, page.getByLabel("Message"));
    await page.keyboard.type("A refund");
    await page.keyboard.press("Control+Enter");
    await tabTo(page, button(page, "Approve"));
    await until(() => button(page, "Approve").isEnabled());
    await page.keyboard.press("Enter");
    await shows(page.locator(".timeline"), "It is on its way.");
    await tabTo(page, button(page, "Dismiss"));
    await page.keyboard.press("Enter");
    await page.locator(".question").waitFor({ state: "detached" });
  },
);
