// Old runs can be found, conversations go on, and a crowd of questions costs an idle page little.

import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { button, cardWith, hasStatus, refund, scenario, shows, until } from "./scene.js";

scenario("runs past the newest page are found by paging, by text and by filters", async (scene) => {
  await scene.run("support", { message: "My kettle leaks", sessionId: "kettle" });
  await scene.run("review", { message: "An old question" });
  await Promise.all(Array.from({ length: 55 }, (_, n) => scene.run("machine", { message: `Filler ${n}` })));
  const dana = await scene.open("dana", "#/runs");
  const rows = dana.locator(".runs > li");
  const onlyRowIs = (/** @type {string} */ text) =>
    until(async () => String(await rows.allInnerTexts()).includes(text) && (await rows.count()) === 1);

  await rows.first().hover();
  const first = await rows.first().innerText();
  await scene.run("machine", { message: "A newcomer" });
  await button(dana, "Show new runs").waitFor();
  assert.equal(await rows.first().innerText(), first);
  await button(dana, "Show new runs").click();
  await shows(rows.first(), "A newcomer");
  await button(dana, "Show older runs").click();
  await shows(rows, "My kettle leaks");
  assert.equal(await rows.count(), 58);

  await dana.getByLabel("Search").fill("KETTLE leaks");
  await dana.keyboard.press("Enter");
  await onlyRowIs("My kettle leaks");
  await dana.reload();
  await onlyRowIs("My kettle leaks");
  await dana.getByLabel("Search").fill("");
  await dana.getByLabel("Status").selectOption("waiting");
  await dana.getByLabel("Started in").selectOption("the last day");
  await onlyRowIs("An old question");
  await dana.getByLabel("Workflow").selectOption("support");
  await dana.locator('.runs[data-empty="No run matches."]:empty').waitFor();
  await scene.go(dana, "#/runs?session=kettle");
  await onlyRowIs("My kettle leaks");
});

scenario("a reply goes on in the caller's conversation, with its other fields", async (scene) => {
  await scene.api("workflows/support/runs", { message: "Not the same conversation", sessionId: "a/b c" });
  const long = `Hello. ${"More. ".repeat(4000)}`;
  const { runId } = await scene.run("support", { message: long, sessionId: "a/b c", customer: "ada" });
  const dana = await scene.open("dana", `#/runs/${runId}`);
  await dana.getByRole("link", { name: "a/b c" }).click();
  await shows(dana.locator(".chat"), "A reply is sent with customer ada.");
  const reply = async (/** @type {string} */ text) => {
    await dana.getByLabel("Reply as webshop").fill(text);
    await button(dana, "Send").click();
  };
  await reply("And another thing");
  await shows(dana.locator(".bubble"), "That is message 2.");
  scene.outside.replies.set("A refund", [{ calls: [refund(15)] }, { text: "It is on its way." }]);
  await reply("A refund");
  await button(cardWith(dana, "A refund"), "Approve").click();
  await shows(dana.locator(".bubble"), "It is on its way.");
  const asked = await dana.locator(".bubble.asked").allTextContents();
  assert.deepEqual(asked, [long, "And another thing", "A refund"]);
  const [{ caller, input }] = await scene.api("runs?limit=1");
  assert.deepEqual(
    [caller, input],
    ["webshop", { message: "A refund", sessionId: "a/b c", customer: "ada" }],
  );
});

scenario("with 10,000 open questions, an idle page moves under 10 KB a second", async (scene, t) => {
  const items = Array.from({ length: 100 }, (_, n) => ({ n }));
  for (let run = 0; run < 100; run++) await scene.run("crowd", { message: `Batch ${run}`, items });
  assert.equal((await scene.api("inputs")).length, 10_000);
  const dana = await scene.open("dana");
  const measure = async (/** @type {string} */ screen) => {
    const [bytes, began] = [scene.proxy.bytes, Date.now()];
    await sleep(7000);
    const perSecond = Math.round(((scene.proxy.bytes - bytes) * 1000) / (Date.now() - began));
    t.diagnostic(`${screen}: ${perSecond} bytes a second`);
    assert(perSecond > 0 && perSecond < 10_000);
  };
  await button(dana, "Show more questions").click();
  await until(async () => (await dana.locator(".question").count()) === 40);
  await measure("the inbox");
  await scene.go(dana, "#/runs");
  await shows(dana.locator(".runs > li"), "Batch 99");
  await measure("the runs");
  await dana.locator(".runs a").first().click();
  await hasStatus(dana, "waiting");
  await button(dana, "Show more questions").waitFor();
});
