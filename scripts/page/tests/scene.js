// What a test plays in: workers in a folder of their own, a proxy in front, and people with browsers.

/** @import { ChildProcess } from "node:child_process" */
/** @import { TestContext } from "node:test" */
/** @import { Browser, BrowserContextOptions, Locator, Page } from "playwright-core" */
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { after, suite, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { chromium } from "playwright-core";
import { listen, Outside } from "./outside.js";
import { PREFIX, ReverseProxy } from "./proxy.js";
import { workflowsFor } from "./workflows.js";

const PATIENCE_MS = 30_000;

/** @param {string} name */
export const variable = (name) => process.env[name] ?? assert.fail(`${name} is not set`);

/** @param {string} name */
export const keyOf = (name) => `key-of-${name}`;

/** @type {Promise<Browser> | undefined} */
let browser;
after(async () => (await browser)?.close());

/**
 * Waits until `read` gives something, and returns that.
 * @template T
 * @param {() => T | Promise<T>} read
 */
export async function until(read) {
  for (const deadline = Date.now() + PATIENCE_MS; Date.now() < deadline; await sleep(100)) {
    const value = await read();
    if (value) return value;
  }
  assert.fail(`gave up waiting for ${read}`);
}

/**
 * Waits until one of the elements shows `text`.
 * @param {Locator} where
 * @param {string | RegExp} text
 */
export const shows = (where, text) => where.filter({ hasText: text, visible: true }).first().waitFor();

/**
 * @param {Page} page
 * @param {string | RegExp} text
 */
export const cardWith = (page, text) => page.locator(".question").filter({ hasText: text });

/**
 * @param {Page | Locator} where
 * @param {string} name
 */
export const button = (where, name) => where.getByRole("button", { name, exact: true });

/**
 * Waits until the run that is shown has this status.
 * @param {Page} page
 * @param {string} word
 */
export const hasStatus = (page, word) => shows(page.locator(".title .badge"), word);

export class Scene {
  outside = new Outside();
  proxy = new ReverseProxy();
  folder = mkdtempSync(join(tmpdir(), "callboard-page-"));
  /** @type {ChildProcess[]} */
  workers = [];
  /** @type {Record<string, any>} */
  workflows = {};
  keys = [
    { name: "dana", role: "operator" },
    { name: "erik", role: "operator" },
    { name: "intern", role: "operator", maxRisk: "LOW" },
    { name: "webshop", role: "caller" },
  ];
  /** @type {Page[]} */
  pages = [];
  /** @type {string[]} Errors of the page's scripts, and requests that went elsewhere. */
  faults = [];
  /** The end of what the workers have logged. */
  log = "";
  url = "";

  /**
   * Starts the workers, after killing those that there are.
   * @param {{ count?: number, variables?: Record<string, string> }} options
   */
  async serve({ count = 1, variables = {} } = {}) {
    await this.kill();
    writeFileSync(join(this.folder, "flows.json"), JSON.stringify({ workflows: this.workflows }));
    const tables = this.keys.map((key) =>
      Object.entries({ ...key, key: keyOf(key.name) }).map(([name, value]) => `${name}="${value}"`),
    );
    const keys = `server.keys=[${tables.map((fields) => `{${fields.join(", ")}}`).join(", ")}]`;
    const env = { CALLBOARD_OPERATOR_KEY: keyOf("operator"), ...variables };
    const targets = [];
    while (this.workers.length < count) {
      const words = ["serve", "flows.json", "--listen", "127.0.0.1:0", "--set", keys];
      const worker = spawn(variable("CALLBOARD_BIN"), words, {
        cwd: this.folder,
        env,
        stdio: ["ignore", "pipe", "pipe"],
      });
      this.workers.push(worker);
      worker.stderr.on("data", (text) => (this.log = (this.log + text).slice(-2000)));
      const { value: line } = await createInterface(worker.stdout)[Symbol.asyncIterator]().next();
      targets.push(/^listening on (.*)/.exec(line)?.[1] ?? assert.fail("callboard serve did not start"));
    }
    this.proxy.targets = targets;
  }

  /** Kills the workers, as a crash would. */
  async kill() {
    for (const worker of this.workers.splice(0)) if (worker.kill("SIGKILL")) await once(worker, "exit");
  }

  /**
   * Calls the API, past the proxy.
   * @param {string} path
   * @param {object} [body] Makes it a POST.
   * @returns {Promise<any>}
   */
  async api(path, body, name = "operator") {
    const options = {
      method: body ? "POST" : "GET",
      body: JSON.stringify(body),
      headers: { authorization: `Bearer ${keyOf(name)}` },
    };
    const response = await fetch(`${this.proxy.targets[0]}/v1/${path}`, options);
    const text = await response.text();
    assert(response.ok, `${path}: ${text}`);
    return JSON.parse(text);
  }

  /**
   * Runs a workflow for the caller `webshop`, until it ends or waits.
   * @param {string} workflow
   * @param {object} input
   */
  run(workflow, input) {
    return this.api(`workflows/${workflow}/runs`, input, "webshop");
  }

  /**
   * Has the agent make `calls` in reply to `message`, and then say that it is done.
   * @param {string} message
   * @param {import("./outside.js").Call[]} calls
   */
  askAgent(message, ...calls) {
    this.outside.replies.set(message, [{ calls }, { text: "That is settled." }]);
    return this.run("support", { message, sessionId: message });
  }

  /**
   * A browser of its own, signed in with the key of `name` unless that is empty.
   * @param {string} name
   * @param {BrowserContextOptions} [options]
   */
  async open(name, address = "", options = {}) {
    browser ??= chromium.launch({ executablePath: variable("CHROMIUM") });
    const page = await (
      await browser
    ).newPage({ viewport: { width: 1200, height: 1000 }, locale: "en-GB", timezoneId: "UTC", ...options });
    this.pages.push(page);
    page.setDefaultTimeout(PATIENCE_MS);
    page.on("pageerror", (error) => this.faults.push(String(error.stack)));
    page.on("console", (line) => {
      // The refusals that tests provoke are logged too, as resources that failed to load.
      if (line.type() === "error" && !line.text().startsWith("Failed to load")) this.faults.push(line.text());
    });
    page.on("request", (request) => request.url().startsWith(this.url) || this.faults.push(request.url()));
    await page.goto(this.url + address);
    if (name) await signIn(page, keyOf(name));
    return page;
  }

  /**
   * @param {Page} page
   * @param {string} address
   */
  go(page, address) {
    return page.goto(this.url + address);
  }

  async close() {
    await Promise.all(this.pages.map((page) => page.close()));
    await this.kill();
    for (const { server } of [this.outside, this.proxy]) server.close().closeAllConnections();
    rmSync(this.folder, { recursive: true });
  }
}

/**
 * @param {Page} page
 * @param {string} key
 */
export async function signIn(page, key) {
  await page.getByLabel("Key", { exact: true }).fill(key);
  await page.keyboard.press("Enter");
}

/**
 * @param {Page} page
 * @param {string} name
 */
export const shoot = (page, name) =>
  page.screenshot({
    path: join(variable("CALLBOARD_CACHE"), "screenshots", `${name}.png`),
    fullPage: true,
    animations: "disabled",
  });

/** @type {(() => void)[]} */
const scenarios = [];

/** They spend most of their time waiting for the page's next poll, so a few go at once. */
export const playScenarios = () =>
  suite("the page", { concurrency: 3 }, () => scenarios.forEach((add) => add()));

/**
 * A test with a scene of its own, in which one worker is serving.
 * @param {string} name
 * @param {(scene: Scene, t: TestContext) => Promise<void>} play
 */
export function scenario(name, play) {
  /** @param {TestContext} t */
  const run = async (t) => {
    const scene = new Scene();
    try {
      scene.url = `${await listen(scene.proxy.server)}${PREFIX}/`;
      scene.workflows = workflowsFor(await listen(scene.outside.server));
      await scene.serve();
      await play(scene, t);
      assert.deepEqual(scene.faults, []);
    } catch (error) {
      [...scene.faults, scene.log].forEach((line) => t.diagnostic(line));
      await Promise.allSettled(scene.pages.map((page, at) => shoot(page, `failed ${name} ${at}`)));
      throw error;
    } finally {
      await scene.close();
    }
  };
  scenarios.push(() => test(name, run));
}

/** @param {number} amount */
export const refund = (amount, order = 7) => ({ tool: "refund", arguments: { order, amount } });
