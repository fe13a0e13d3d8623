// An outage is in sight while it lasts, and leaves nothing behind.

/** @import { Page } from "playwright-core" */
import assert from "node:assert/strict";
import { button, cardWith, keyOf, scenario, shows, signIn } from "./scene.js";

/**
 * @param {Page} page
 * @param {RegExp} text
 */
async function warnsInSight(page, text) {
  const warning = page.locator(".warning");
  await shows(warning, text);
  const { top, bottom } = await warning.evaluate((element) => element.getBoundingClientRect().toJSON());
  assert(top >= 0 && bottom <= (page.viewportSize()?.height ?? 0));
}

scenario("a dead server and a frozen one are told of in sight, and only while it lasts", async (scene) => {
  for (const n of [1, 2, 3, 4]) await scene.run("review", { message: `Question ${n}` });
  const dana = await scene.open("dana", "", { viewport: { width: 375, height: 600 } });
  const last = cardWith(dana, "Question 4");
  await button(last, "Approve").click({ trial: true });
  const place = await last.boundingBox();

  await scene.kill();
  await warnsInSight(dana, /HTTP 502.*What you see is from/);
  assert.deepEqual(await last.boundingBox(), place);
  await dana.context().setOffline(true);
  await button(last, "Approve").click();
  await shows(last, "The server cannot be reached. Your answer may not have arrived.");
  await dana.context().setOffline(false);
  await scene.serve();
  await dana.locator(".warning").waitFor({ state: "hidden" });
  await shows(last.getByRole("status"), /^Your answer has not arrived\. Give it again\.$/);

  scene.workers[0].kill("SIGSTOP");
  await warnsInSight(dana, /does not answer/);
  scene.workers[0].kill("SIGCONT");
  await dana.locator(".warning").waitFor({ state: "hidden" });
  await button(last, "Approve").click();
  await shows(last, "Approved by dana");
});

scenario("a wrong key and a revoked one are explained", async (scene) => {
  const page = await scene.open("nobody");
  await shows(page.getByRole("alert"), "The server does not know this key.");
  await signIn(page, keyOf("dana"));
  await shows(page.locator(".me"), "dana");

  scene.keys = scene.keys.filter(({ name }) => name !== "dana");
  await scene.serve();
  await shows(page.getByRole("dialog"), "no longer accepts your key: it has been revoked or replaced");
  await signIn(page, keyOf("erik"));
  await shows(page.locator(".me"), "erik");
  await button(page, "Sign out").click();
  await page.getByRole("dialog").waitFor();
  assert.equal(await page.evaluate(() => sessionStorage.length), 0);
});
