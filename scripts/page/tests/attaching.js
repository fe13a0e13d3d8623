// Files go with a message from the page, and are shown by their names.

import assert from "node:assert/strict";
import { button, hasStatus, scenario, shoot, shows } from "./scene.js";

const PIXEL = "R0lGODlhAQABAIAAAAAAAP///yH5BAEAAAAALAAAAAABAAEAAAIBRAA7";
const PHOTO = { name: "<b>parcel.gif", mimeType: "image/gif", buffer: Buffer.from(PIXEL, "base64") };
const TORN = { name: "torn.pdf", mimeType: "application/pdf", buffer: Buffer.from("%PDF-1.4") };

/**
 * @param {import("playwright-core").Page} page
 * @param {(typeof PHOTO)[]} files
 */
async function attach(page, ...files) {
  const [chooser] = await Promise.all([page.waitForEvent("filechooser"), button(page, "Attach").click()]);
  await chooser.setFiles(files);
}

scenario("a reply has the files that were picked, and a damaged one is named", async (scene) => {
  await scene.run("support", { message: "It came broken", sessionId: "ada" });
  const dana = await scene.open("dana", "#/conversations/ada?workflow=support&caller=webshop");
  await attach(dana, PHOTO, TORN);
  await button(dana, "Remove torn.pdf").click();
  await dana.getByLabel("Reply").fill("Like this");
  await shoot(dana, "attaching");
  await button(dana, "Send").click();
  await shows(dana.locator(".bubble"), "That is message 2.");
  await shows(dana.locator(".bubble.asked"), PHOTO.name);
  assert.deepEqual(scene.outside.lastAsked, [
    { type: "image_url", image_url: { url: `data:image/gif;base64,${PIXEL}` } },
    { type: "text", text: "Like this" },
  ]);

  await attach(dana, TORN);
  await button(dana, "Send").click();
  await shows(dana.locator(".bubble"), "the file 'torn.pdf' is damaged");
  const [{ input }] = await scene.api("runs");
  assert.equal(input.files.length, 1);
});

scenario("a run starts with a file only where one is taken, and does not show its data", async (scene) => {
  const dana = await scene.open("dana", "#/start?workflow=review");
  await dana.getByLabel("Message").waitFor();
  assert.equal(await button(dana, "Attach").count(), 0);
  await dana.getByLabel("Workflow").selectOption("support");
  await attach(dana, PHOTO);
  await button(dana, "Start").click();
  await hasStatus(dana, "succeeded");
  await dana.locator(".input summary").click();
  await shows(dana.locator(".input"), "[42 bytes]");
  assert(!(await dana.content()).includes(PIXEL));
});
