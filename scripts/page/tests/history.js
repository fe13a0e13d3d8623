// A run's view shows what happened, the same while it is watched, after a reload and after a restart.

/** @import { Page } from "playwright-core" */
import assert from "node:assert/strict";
import { button, cardWith, hasStatus, refund, scenario, shows, until } from "./scene.js";
import { node } from "./workflows.js";

/** @param {Page} page */
const nodesOf = (page) => page.locator(".node title").allTextContents();

/** @param {Page} page */
const viewOf = async (page) => [await nodesOf(page), await page.locator(".body").innerText()];

scenario("three calls that are approved last to first are three, also after a reload", async (scene) => {
  const items = [1, 2, 3].map((order) => refund(10 * order, order).arguments);
  const { runId } = await scene.run("refunds", { items });
  const dana = await scene.open("dana", `#/runs/${runId}`);
  for (const order of [3, 2, 1]) {
    await button(
      dana.locator(".question").filter({ has: dana.locator("dd", { hasText: new RegExp(`^${order}$`) }) }),
      "Approve",
    ).click();
    await shows(dana.locator(".timeline .result"), `Refunded ${10 * order}`);
  }
  await hasStatus(dana, "succeeded");
  assert.equal(await dana.locator(".timeline > li[data-kind=tool]").count(), 3);
  const watched = await viewOf(dana);
  assert.equal(String(watched[1]).match(/Refunded/g)?.length, 3);
  await dana.reload();
  await hasStatus(dana, "succeeded");
  assert.deepEqual(await viewOf(dana), watched);
});

scenario("a call that a cancel cuts off may have gone through, and is not running", async (scene) => {
  const { runId } = await scene.askAgent("A refund", refund(15));
  const dana = await scene.open("dana", `#/runs/${runId}`);
  scene.outside.isShopHeld = true;
  await button(dana, "Approve").click();
  await shows(dana.locator(".timeline > li"), /refund.*running/);
  await until(() => scene.outside.calls.length === 1);
  await button(dana, "Cancel").click();
  await hasStatus(dana, "cancelled");
  await shows(dana.locator(".timeline > li"), /refund.*outcome unknown.*may have gone through/);
  await shows(dana.locator(".notice"), /1 call may have gone through.*refund order 7, amount 15/);
  assert.deepEqual(await nodesOf(dana), [
    "intake: succeeded",
    "agent: outcome unknown",
    "reply: not reached",
  ]);
  assert.equal(await dana.locator("[data-tone=busy]").count(), 0);
});

scenario("a rejected, an expired and a withdrawn question are not shown as successes", async (scene) => {
  const rejected = await scene.run("review", { message: "Send it?" });
  await scene.api(`inputs/${rejected.inputs[0].id}/answer`, { decision: "reject", text: "too rude" }, "erik");
  const expired = await scene.run("note", { message: "Why?", ttl: 0.2 });
  const withdrawn = await scene.run("review", { message: "Still there?" });
  await scene.api(`runs/${withdrawn.runId}/cancel`, {});
  const dana = await scene.open("dana");
  for (const [run, status, word, said] of [
    [rejected, "succeeded", "rejected", "Rejected by erik: too rude"],
    [expired, "failed", "expired", "nobody answered in time"],
    [withdrawn, "cancelled", "withdrawn", "no longer waits"],
  ]) {
    await scene.go(dana, `#/runs/${run.runId}`);
    await hasStatus(dana, status);
    await shows(dana.locator(".timeline > li"), new RegExp(`${word}.*${said}`));
    assert.deepEqual(await nodesOf(dana), [`ask: ${word}`]);
    assert.equal(await dana.locator(".body [data-tone=good]").count(), 0);
  }
});

scenario("text streams, and after a restart with another workflow the run looks as it did", async (scene) => {
  const markup = "<script>window.ran = 1</script>";
  scene.outside.replies.set("Where is it?", [
    { calls: [{ tool: "lookup", arguments: { order: 7 } }] },
    { text: "First half. ", heldBack: markup },
  ]);
  const { runId } = await scene.api("workflows/support/runs?wait=false", {
    message: "Where is it?",
    sessionId: "s",
  });
  const dana = await scene.open("dana", `#/runs/${runId}`);
  await shows(dana.locator(".drafts"), "First half.");
  assert.deepEqual(await nodesOf(dana), ["intake: succeeded", "agent: running", "reply: not reached"]);
  scene.outside.release();
  await hasStatus(dana, "succeeded");
  const watched = await viewOf(dana);
  assert.deepEqual(watched[0], ["intake: succeeded", "agent: succeeded", "reply: succeeded"]);
  assert.match(String(watched[1]), /Order 7: desk lamp/);
  assert.equal(String(watched[1]).split(`First half. ${markup}`).length, 2);

  scene.workflows.support = { nodes: [node("other", "API_TRIGGER", {})] };
  await scene.serve();
  await dana.reload();
  await hasStatus(dana, "succeeded");
  assert.deepEqual(await viewOf(dana), watched);
  await dana.locator(".timeline summary", { hasText: "Model" }).first().click();
  await shows(dana.locator("details[open]"), /user.*Where is it\?.*reply.*→ lookup order 7/s);
});

scenario("a state machine shows the states that it went through and what it said", async (scene) => {
  const { runId } = await scene.run("machine", {});
  const dana = await scene.open("dana", `#/runs/${runId}`);
  await shows(dana.locator(".timeline"), /Hello.*Goodbye/);
  const states = (await nodesOf(dana)).filter((title) => title.startsWith("state/"));
  assert.deepEqual(states.sort(), ["state/0: succeeded", "state/end: succeeded", "state/greeted: succeeded"]);
});

scenario("a paused run says why, and how it goes on", async (scene) => {
  scene.workflows.refunds.nodes[1].config.url = "${env.SHOP}";
  const shop = scene.workflows.support.nodes[1].config.servers.shop.url;
  await scene.serve({ variables: { SHOP: shop } });
  const { runId } = await scene.run("refunds", { items: [refund(15).arguments] });
  await scene.serve({ variables: { SHOP: `${shop}?moved` } });
  const dana = await scene.open("dana", `#/runs/${runId}`);
  await button(cardWith(dana, "refund"), "Approve").click();
  await shows(dana.locator(".notice"), /another address.*goes on by itself/);
});
