// Uses the page as a person would, for interop.d/32-page, which starts the servers.
const assert = require("node:assert/strict");
const { chromium } = require("playwright-core");

const given = JSON.parse(process.env.GIVEN);

const sees = (page, where, text) => page.locator(where).filter({ hasText: text }).first().waitFor();
const hasStatus = (page, status) => sees(page, "#run .badge", status);
const shoot = (page, name, fullPage) => page.screenshot({ path: `${given.screenshots}/${name}.png`, fullPage });

async function tabTo(page, target, key = "Tab") {
  for (let presses = 0; !(await target.evaluate((element) => element === document.activeElement)); presses++) {
    assert(presses < 40, `${target} cannot be reached by keyboard`);
    await page.keyboard.press(key);
  }
}

async function start(page, workflow, input) {
  await page.getByLabel("Workflow").selectOption(workflow);
  await page.getByLabel("A message").fill(input);
  await page.getByRole("button", { name: "Start" }).click();
}

const checks = {
  async "a wrong key is refused and the right one signs in"(page) {
    await page.goto(given.url);
    await page.getByLabel("Key").fill("wrong");
    await page.keyboard.press("Enter");
    await sees(page, "#sign-in .problem", "the key is not known");
    await shoot(page, "sign-in");
    await page.getByLabel("Key").fill(given.key);
    await page.keyboard.press("Enter");
    await page.locator("#board").waitFor();
  },

  async "by keyboard alone, a run starts, streams, is approved and ends"(page) {
    await tabTo(page, page.getByLabel("A message"));
    await page.keyboard.type("Answer slowly");
    await page.keyboard.press("Control+Enter");
    await sees(page, ".passage", "First half.");
    assert.equal(await page.locator(".node").first().getAttribute("data-state"), "RUNNING");
    await fetch(`${given.model}/release`);
    await hasStatus(page, "waiting");
    await tabTo(page, page.getByRole("button", { name: "Approve" }), "Shift+Tab");
    await page.keyboard.press("Enter");
    await hasStatus(page, "success");
    await sees(page, ".passage", "Your refund is on its way.");
    await tabTo(page, page.locator("summary").first());
    await page.keyboard.press("Enter");
    await sees(page, "details[open]", /450 tokens.*Input.*Answer slowly.*Output.*First half/s);
  },

  async "markup in a reply is shown as text, once, also after a reload"(page) {
    await page.reload();
    await sees(page, ".passage", "Your refund is on its way.");
    const shown = await page.locator(".passage p").first().textContent();
    assert.equal(shown, "First half. <script>window.ran = 1</script><img src=x onerror=window.ran=1>");
    assert.equal(await page.locator("main script, main img").count(), 0);
    assert.equal(await page.evaluate(() => window.ran), undefined);
  },

  async "choices and free text are answered, and a wrong answer leaves the question open"(page) {
    await start(page, "triage", '{"message": "I was charged twice"}');
    await sees(page, ".prompt", "<b>Which</b> team?");
    await page.getByRole("button", { name: "<i>legal</i>" }).click();
    await page.getByRole("button", { name: "Send" }).click();
    await sees(page, ".question .problem", "needs some text");
    await page.getByLabel("Your answer").fill("It is about a contract");
    await page.getByRole("button", { name: "Send" }).click();
    await hasStatus(page, "success");
  },

  async "bad input is explained, and a run is rejected or cancelled"(page) {
    await start(page, "refunds", "{oops");
    await sees(page, "#start .problem", "not JSON");
    await start(page, "refunds", "Where is my parcel?");
    await hasStatus(page, "waiting");
    await page.getByRole("button", { name: "Cancel" }).click();
    await hasStatus(page, "cancelled");
    await page.locator(".question").waitFor({ state: "detached" });
    await start(page, "refunds", "Refund it twice");
    await page.getByRole("button", { name: "Reject" }).click();
    await sees(page, "details", '"decision": "reject"');
    await page.locator(".question").waitFor({ state: "detached" });
  },

  async "a state machine's prompt is shown, and a snapshot replaces the text before it"(page) {
    await start(page, "relay", JSON.stringify({ url: given.url }));
    await sees(page, "#run h2", "relay");
    await hasStatus(page, "success");
    await sees(page, "details", /sendPrompt.*Any news\?.*Your refund is on its way/s);
    // As a server answers a reader that has fallen behind what it keeps.
    await page.route("**/events", async (route) => {
      const request = route.request();
      if (request.headers()["last-event-id"]) return route.fulfill({ status: 204 });
      const journal = await route.fetch({ url: request.url().replace(/events$/, "journal") });
      const events = [{ type: "text", nodeId: "llm", text: "Your ref" }, { type: "snapshot", ...(await journal.json()) }];
      await route.fulfill({ body: events.map((event, id) => `id: ${id}\ndata: ${JSON.stringify(event)}\n\n`).join("") });
    });
    await page.reload();
    await sees(page, ".passage", "Your refund is on its way.");
    assert.equal(await page.locator(".passage").count(), 1);
    await page.unrouteAll();
  },

  async "an approval shows its server and earlier calls, and sends only what was corrected"(page) {
    const at = new Date().toISOString();
    const context = {
      signal: "approve",
      tool: "refund",
      arguments: { order: 7, amount: 200, note: "as\r\nagreed" },
      server: { name: "<b>shop</b>", host: "shop.test" },
      editable: ["amount", "note"],
      earlier: [{ runId: "r0", state: "DONE", at }],
    };
    const question = { id: "q", runId: "r", nodeId: "pay", kind: "APPROVAL", risk: "HIGH", prompt: "Refund?", options: [], context, expiresAt: at };
    await page.route("**/v1/inputs", (route) => route.fulfill({ json: [question] }));
    await page.route("**/answer?*", (route) => route.fulfill({ status: 422, json: { error: `got ${route.request().postData()}` } }));
    await sees(page, ".tool", "refund on <b>shop</b> (shop.test)");
    await sees(page, ".earlier", /1 earlier call.*done/s);
    const approve = async (amount, problem) => {
      await page.getByLabel("Correct amount").fill(amount);
      await page.getByRole("button", { name: "Approve" }).click();
      await sees(page, ".question .problem", problem);
    };
    await approve("200", 'got {"decision":"approve","text":""}');
    await approve("fifty", "amount is not valid JSON");
    await approve("9007199254740993", '"arguments":{"amount":9007199254740993}}');
    await shoot(page, "correction");
    await page.getByRole("button", { name: "Reject" }).click();
    await sees(page, ".question .problem", 'got {"decision":"reject","text":""}');
    await page.unrouteAll({ behavior: "wait" });
    await page.locator(".question").waitFor({ state: "detached" });
  },

  async "a paused run says why and how it goes on, and unknown calls are named"(page) {
    const paused = { status: "PAUSED", error: "another server", unknownCalls: [{ tool: "refund", arguments: { note: "<i>7</i>" } }] };
    await page.route("**/journal", async (route) => route.fulfill({ json: { ...(await (await route.fetch()).json()), ...paused } }));
    await page.reload();
    await hasStatus(page, "paused");
    await sees(page, "#run .failure", "another server");
    await sees(page, ".advice", "by itself");
    await sees(page, ".unknown", /1 tool call may or may not have run.*refund {"note":"<i>7<\/i>"}/s);
    await shoot(page, "paused");
    await page.unrouteAll({ behavior: "wait" });
    await hasStatus(page, "success");
    await page.locator(".unknown").waitFor({ state: "hidden" });
  },

  async "it fits a desktop and a phone, in light and dark"(page) {
    await start(page, "refunds", "My lamp arrived broken");
    await hasStatus(page, "waiting");
    await sees(page, "#runs [aria-current=true]", "waiting");
    await page.locator("summary").first().click();
    await page.mouse.move(0, 0);
    const grounds = new Set();
    for (const [device, width] of [["desktop", 1180], ["phone", 360]]) {
      await page.setViewportSize({ width, height: 860 });
      for (const colorScheme of ["light", "dark"]) {
        await page.emulateMedia({ colorScheme });
        assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), width);
        grounds.add(await page.evaluate(() => getComputedStyle(document.body).backgroundColor));
        await page.evaluate(() => scrollTo(0, 0));
        await shoot(page, `${device}-${colorScheme}`, device === "phone");
      }
    }
    assert.equal(grounds.size, 2);
  },
};

async function main() {
  const browser = await chromium.launch({ executablePath: given.chromium });
  try {
    const page = await browser.newPage({ viewport: { width: 1180, height: 800 } });
    const faults = [];
    page.on("pageerror", (error) => faults.push(error.stack));
    page.on("console", (line) => {
      // Refusals that the checks provoke are logged too, as resources that failed to load.
      if (line.type() === "error" && !line.text().startsWith("Failed to load")) faults.push(line.text());
    });
    page.on("request", (request) => request.url().startsWith(given.url) || faults.push(request.url()));
    for (const [name, check] of Object.entries(checks)) {
      await check(page).catch(async (error) => {
        await shoot(page, "failure", true);
        faults.push(error.stack);
      });
      assert.deepEqual(faults, []);
      console.log(`ok: ${name}`);
    }
  } finally {
    await browser.close();
  }
}

main();
