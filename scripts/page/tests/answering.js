// An answer goes to the question that it was meant for, whatever others do meanwhile.

/** @import { Locator } from "playwright-core" */
/** @import { Scene } from "./scene.js" */
import assert from "node:assert/strict";
import { button, cardWith, hasStatus, refund, scenario, shows, until, variable } from "./scene.js";

/** @param {Locator} target */
async function middleOf(target) {
  const { x, y, width, height } = (await target.boundingBox()) ?? assert.fail("it is not shown");
  return { x: x + width / 2, y: y + height / 2 };
}

/** @param {Scene} scene */
async function colleagueAnswersFirst(scene) {
  await scene.askAgent("A small refund", refund(15));
  const waiting = await scene.askAgent("A large refund", refund(9000));
  const [dana, erik] = [await scene.open("dana"), await scene.open("erik")];
  const [small, large] = [cardWith(dana, "A small refund"), cardWith(dana, "A large refund")];
  await button(small, "Approve").click({ trial: true });
  const pointer = await middleOf(button(small, "Approve"));
  const place = await large.boundingBox();

  await cardWith(erik, "A small refund").getByLabel("Reason").fill("We have paid this already. ".repeat(20));
  await button(cardWith(erik, "A small refund"), "Reject").click();
  await shows(small, "Rejected by erik: We have paid this already.");
  await scene.askAgent("A third refund", refund(1));
  await cardWith(dana, "A third refund").waitFor();
  assert.deepEqual(await large.boundingBox(), place);
  await dana.mouse.click(pointer.x, pointer.y);

  // The next card slides under the pointer only when it is asked to, and then takes no click at once.
  await button(small, "Dismiss").evaluate((dismiss, { x, y }) => {
    /** @type {HTMLElement} */ (dismiss).click();
    document.elementFromPoint(x, y)?.dispatchEvent(new MouseEvent("click", { bubbles: true, detail: 1 }));
  }, pointer);
  assert.deepEqual(await middleOf(button(large, "Approve")), pointer);

  await scene.go(erik, `#/runs/${waiting.runId}`);
  await hasStatus(erik, "waiting");
  await large.getByLabel("Correct amount").fill("90");
  await button(large, "Approve").click();
  await shows(cardWith(erik, "A large refund"), "Approved by dana, corrected to amount 90.");
  await hasStatus(erik, "succeeded");
  await shows(erik.locator(".timeline > li"), /refund.*order 7, amount 90.*Refunded 90/);
  assert.deepEqual(scene.outside.calls, [refund(90)]);
}

scenario("a card that a colleague answers stays in place, and says who decided what", colleagueAnswersFirst);

scenario("so it does with two workers on PostgreSQL behind the proxy", async (scene) => {
  await scene.serve({ count: 2, variables: { CALLBOARD_STORE: variable("POSTGRES_URL") } });
  await colleagueAnswersFirst(scene);
  assert.equal(scene.proxy.used.size, 2);
});

scenario("the loser of a race is told who won, until the card is dismissed", async (scene) => {
  await scene.askAgent("A refund", refund(15));
  const [dana, erik] = [await scene.open("dana"), await scene.open("erik")];
  // Dana's answer is on its way when Erik gives his.
  await dana.route("**/answer?*", async (route) => {
    await button(erik, "Reject").click();
    await shows(cardWith(erik, "A refund"), "Rejected by erik");
    await route.continue();
  });
  await button(dana, "Approve").click();
  const told = "Your answer came too late. Rejected by erik.";
  await shows(cardWith(dana, "A refund"), told);
  await dana.getByRole("link", { name: "Runs" }).click();
  await dana.getByRole("link", { name: "Inbox" }).click();
  await scene.run("review", { message: "Another question" });
  await cardWith(dana, "Another question").waitFor();
  await shows(cardWith(dana, "A refund"), told);
  await button(dana, "Dismiss all closed").click();
  assert.equal(await dana.locator(".question").count(), 1);
  assert.deepEqual(scene.outside.calls, []);
});

scenario("a question that expires keeps what was being typed", async (scene) => {
  const dana = await scene.open("dana", "#/start");
  const { runId } = await scene.run("note", { message: "Why?", ttl: 1 });
  const { questions } = await scene.api(`runs/${runId}/journal`);
  // The page is shown the question as it was while open, however slow this machine is.
  const open = { ...(await scene.api(`inputs/${questions[0].id}`)), status: "OPEN" };
  await dana.route("**/v1/inputs?*", (route) => route.fulfill({ json: questions }));
  await dana.route(`**/v1/inputs/${open.id}`, (route) => route.fulfill({ json: open }));
  await dana.getByRole("link", { name: "Inbox" }).click();
  const field = dana.getByLabel("Your answer");
  await field.fill("Because the parcel");
  const place = await cardWith(dana, "Why?").boundingBox();
  await dana.unrouteAll({ behavior: "wait" });
  await shows(cardWith(dana, "Why?"), "Expired: nobody answered in time.");
  assert.equal(await field.inputValue(), "Because the parcel");
  assert(await field.evaluate((element) => element === document.activeElement));
  assert(await button(dana, "Send").isDisabled());
  assert.deepEqual(await cardWith(dana, "Why?").boundingBox(), place);
});

scenario("an answer whose reply is lost is confirmed by the card", async (scene) => {
  await scene.askAgent("A refund", refund(15));
  const dana = await scene.open("dana");
  scene.proxy.losesReplies = true;
  await button(dana, "Approve").click();
  await shows(cardWith(dana, "A refund").getByRole("status"), /^Approved by dana\.$/);
  await until(() => scene.outside.calls.length === 1);
});

scenario("an answer that arrives twice is not called late", async (scene) => {
  await scene.askAgent("A refund", refund(15));
  const dana = await scene.open("dana");
  await dana.route("**/answer?*", (route) => route.fetch().then(() => route.continue()));
  const refused = dana.waitForResponse((response) => response.status() === 409);
  await button(dana, "Approve").click();
  await refused;
  await scene.run("review", { message: "Another question" });
  await cardWith(dana, "Another question").waitFor();
  assert.equal(await cardWith(dana, "A refund").getByRole("status").innerText(), "Approved by dana.");
});
