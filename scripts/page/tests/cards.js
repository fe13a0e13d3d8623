// A card says whose it is and what an answer does, and has the fields that its question needs.

import assert from "node:assert/strict";
import { button, cardWith, hasStatus, keyOf, refund, scenario, shows, until } from "./scene.js";

scenario(
  "a card names its workflow, caller, message, server and time, and shows arguments once",
  async (scene) => {
    const tags = [..."pay me"].map((letter) => String.fromCodePoint(0xe0000 + letter.charCodeAt(0))).join("");
    const body = `Dear "Ada",\n${"Your lamp is on its way. ".repeat(40)}\n<img src=x onerror=alert(1)> 👩‍💻${tags}`;
    await scene.askAgent("Write to Ada", {
      tool: "email",
      arguments: { to: "ada@exam\u200bple.test\u202e", body },
    });
    const dana = await scene.open("dana", "", { viewport: { width: 375, height: 800 } });
    const card = cardWith(dana, "Write to Ada");
    await shows(card, /support.*for webshop · asked \d+ \w+.*Call email on shop\? 127\.0\.0\.1/s);
    await shows(card, "If you reject, the model and the caller can read it.");
    const text = await card.innerText();
    assert.equal(text.split('Dear "Ada",\nYour lamp').length, 2);
    assert(!text.includes("\\") && text.includes("<img src=x"), text);
    assert.deepEqual(await card.locator("mark").allInnerTexts(), ["U+200B", "U+202E", "hidden text: pay me"]);
    assert.equal(await card.locator("img").count(), 0);
    assert(await card.evaluate((element) => element.clientHeight < innerHeight));
  },
);

scenario(
  "a key is told which questions it may not answer, and a caller's key gets no card",
  async (scene) => {
    const { runId } = await scene.askAgent("A refund", refund(15));
    await scene.run("managers", { message: "For Erik" });
    await scene.run("review", { message: "For anyone" });
    const intern = await scene.open("intern");
    await button(cardWith(intern, "For anyone"), "Approve").click();
    await shows(cardWith(intern, "For anyone"), "Approved by intern");
    await shows(cardWith(intern, "A refund"), "above their maxRisk");
    await shows(cardWith(intern, "For Erik"), "not in its audience. It is for erik.");
    assert.equal(await intern.getByRole("button", { name: /Approve|Reject/, disabled: false }).count(), 0);

    const caller = await scene.open("webshop", `#${runId}`);
    await shows(caller.locator(".timeline > li"), /refund.*Waits for a person/);
    assert.deepEqual(await caller.locator("nav a").allInnerTexts(), ["Runs", "New run"]);
    assert.equal(await caller.locator(".question").count(), 0);
  },
);

scenario("a correction is checked, keeps every digit, and a repeat is warned of", async (scene) => {
  await scene.askAgent("A refund", refund(200));
  const dana = await scene.open("dana");
  const approve = async (/** @type {string} */ amount, /** @type {string | RegExp} */ outcome) => {
    await dana.getByLabel("Correct amount").fill(amount);
    await button(dana, "Approve").click();
    await shows(dana.getByRole("status"), outcome);
  };
  await approve("fifty", "The value of amount is not a number");
  await approve('"fifty"', /schema/);
  await approve("9007199254740993", "corrected to amount 9007199254740993");
  await button(dana, "Dismiss").click();

  const { runId } = await scene.askAgent("Twice", refund(5));
  await approve("5", /^Approved by dana\.$/);
  await until(async () => (await scene.api(`runs/${runId}`)).status === "SUCCESS");
  await scene.askAgent("Twice", refund(5));
  await shows(dana.locator(".notice"), /An equal call was made earlier in this conversation.*done/);
});

scenario("a server's form is a form, and choices and text are answered", async (scene) => {
  const shipping = scene.askAgent("Send it back", { tool: "ship", arguments: {} });
  const dana = await scene.open("dana");
  const card = cardWith(dana, "Where should it go?");
  await card.getByLabel("Street").fill("12 Mill Lane");
  await button(card, "Send").click();
  await shows(card, "A field is missing");
  await card.getByLabel("Parcels").fill("2");
  await card.getByLabel("Speed").selectOption("Express");
  assert.doesNotMatch(await card.innerText(), /properties|[{}]/);
  await button(card, "Send").click();
  await until(() => scene.outside.forms.length > 0);
  const content = { street: "12 Mill Lane", parcels: 2, speed: "exp", insured: false };
  assert.deepEqual(scene.outside.forms, [{ action: "accept", content }]);
  await shipping;

  await scene.run("triage", { message: "<b>Which</b> team?" });
  await scene.run("note", { message: "Why?" });
  await button(dana, "<i>legal</i>").click();
  await shows(cardWith(dana, "<b>Which</b> team?"), "dana answered “<i>legal</i>”.");
  await button(cardWith(dana, "Why?"), "Send").click();
  await shows(cardWith(dana, "Why?"), "needs some text");
  await dana.getByLabel("Your answer").fill("A contract");
  await button(cardWith(dana, "Why?"), "Send").click();
  await shows(cardWith(dana, "Why?"), "dana answered “A contract”.");
});

scenario("a workflow's form has groups, ticks and dates, and an erased question says so", async (scene) => {
  const properties = {
    day: { type: "string", format: "date" },
    faults: {
      type: "array",
      items: {
        anyOf: [
          { const: "d", title: "Dented" },
          { const: "w", title: "Wet" },
        ],
      },
    },
    contact: { type: "object", properties: { phone: { type: ["string", "null"] } } },
    serials: { type: "array", items: { type: "integer" } },
  };
  scene.workflows.review.nodes[0].config.responseSchema = { type: "object", properties };
  await scene.serve();
  const { runId } = await scene.run("review", { message: "What happened?" });
  await scene.askAgent("Forget me", refund(1));
  const dana = await scene.open("dana");
  await dana.getByLabel("day").fill("2027-01-31");
  await dana.getByLabel("Wet").check();
  await dana.getByRole("group", { name: "contact" }).getByLabel("phone").fill("555");
  await dana.getByLabel("serials").fill("[1, 2]");
  await button(dana, "Send").click();
  await shows(cardWith(dana, "What happened?"), "dana answered");
  const { questions } = await scene.api(`runs/${runId}/journal`);
  assert.deepEqual(questions[0].answer.data, {
    day: "2027-01-31",
    faults: ["w"],
    contact: { phone: "555" },
    serials: [1, 2],
  });

  const headers = { authorization: `Bearer ${keyOf("webshop")}` };
  await fetch(`${scene.url}v1/conversations/Forget me`, { method: "DELETE", headers });
  await shows(dana.getByRole("status"), /^(Erased|Withdrawn): /);
});

scenario("after a crash, the card says that its text becomes the call's result", async (scene) => {
  const { runId } = await scene.askAgent("A refund", refund(15));
  const dana = await scene.open("dana", `#/runs/${runId}`);
  scene.outside.isShopHeld = true;
  await button(dana, "Approve").click();
  await until(() => scene.outside.calls.length === 1);
  await scene.serve();
  const card = cardWith(dana, /Did refund on shop go through\?/);
  await shows(dana.locator(".timeline > li"), /outcome unknown.*may have gone through/);
  await card.getByLabel("Result, if it went through").fill("Refund 81 is booked");
  assert.equal(await card.getByLabel("Reason").count(), 0);
  await button(card, "It went through").click();
  await hasStatus(dana, "succeeded");
  await shows(dana.locator(".timeline .result"), "Refund 81 is booked");
  assert.equal(scene.outside.calls.length, 1);
});
