// The frame of the page: who is signed in, which screen is shown, and whether the server is there.

/** @import { Identity, Visit, Workflow } from "./types.js" */
import { get, hasStatus, key, messageOf, NO_ANSWER, Resource } from "./api.js";
import { conversationScreen } from "./conversation.js";
import { el, fill, redraw } from "./dom.js";
import { capitalised, moment } from "./format.js";
import { Inbox } from "./inbox.js";
import { poll, Problem } from "./poll.js";
import { runScreen } from "./run.js";
import { runsScreen } from "./runs.js";
import { schedulesScreen } from "./schedules.js";
import { KEY_REFUSED, signIn } from "./sign-in.js";
import { spendScreen } from "./spend.js";
import { startScreen } from "./start.js";

/** How long the server may take before the page says that it does not answer. */
const PATIENCE_MS = 4000;

const TABS = [
  { name: "inbox", label: "Inbox", isForOperators: true },
  { name: "runs", label: "Runs" },
  { name: "schedules", label: "Schedules", isForOperators: true },
  { name: "spend", label: "Spend", isForOperators: true },
  { name: "start", label: "New run" },
];

/** An address is `#/SCREEN/ID?QUERY`, or a run's id alone. */
function readAddress() {
  const [, route, query] = /^#?([^?]*)\??(.*)$/s.exec(location.hash) ?? [];
  const [, name = "", id = ""] = (route && !route.startsWith("/") ? `/runs/${route}` : route).split("/");
  // Unlike `decodeURIComponent`, this takes any text.
  const decoded = new URLSearchParams(`id=${id.replaceAll("+", "%2B")}`).get("id") ?? "";
  return { name, id: decoded, query: new URLSearchParams(query) };
}

class Board {
  #main = el("main", { tabindex: -1 });
  #count = el("span", { class: "count" });
  #inbox;
  #lastRun = new Resource("v1/runs?limit=1");
  #visit = new AbortController();
  #tabs;
  #workflows;

  /**
   * @param {Identity} me
   * @param {Workflow[]} workflows
   */
  constructor(me, workflows) {
    this.me = me;
    this.#inbox = new Inbox(me, wake);
    this.#workflows = workflows;
    const offered = TABS.filter(({ isForOperators }) => !isForOperators || me.role === "operator");
    this.#tabs = new Map(
      offered.map(({ name, label }) => [
        name,
        el("a", { href: `#/${name}` }, label, name === "inbox" && this.#count),
      ]),
    );
    const signOut = () => {
      key.forget();
      location.reload();
    };
    const bar = el(
      "header",
      { class: "bar" },
      el(
        "b",
        { class: "brand" },
        el("img", { src: "page/icon.svg", alt: "", width: 22, height: 22 }),
        "Callboard",
      ),
      el("nav", {}, [...this.#tabs.values()]),
      el(
        "span",
        { class: "me" },
        el("small", {}, me.name),
        el("button", { class: "quiet", click: signOut }, "Sign out"),
      ),
    );
    document.body.prepend(bar, this.#main);
    addEventListener("hashchange", () => {
      this.#show();
      this.#main.focus({ preventScroll: true });
      scrollTo(0, 0);
      wake();
    });
    this.#show();
  }

  /** Asks for something that needs the server's store, so that this fails in any outage. */
  async refresh() {
    if (this.me.role !== "operator") return void (await this.#lastRun.read());
    const open = await this.#inbox.refresh();
    redraw(this.#count, open, () => open);
    document.title = open ? `(${open}) Callboard` : "Callboard";
  }

  #show() {
    this.#visit.abort();
    this.#visit = new AbortController();
    const { name, id, query } = readAddress();
    const [home] = this.#tabs.keys();
    const screen = this.#tabs.has(name) || name === "conversations" ? name : home;
    const current = screen === "conversations" ? "runs" : screen;
    for (const [name, tab] of this.#tabs) tab.ariaCurrent = name === current ? "page" : null;
    fill(this.#main, this.#draw(screen, { me: this.me, id, query, signal: this.#visit.signal }));
  }

  /**
   * @param {string} screen
   * @param {Visit} visit
   */
  #draw(screen, visit) {
    switch (screen) {
      case "runs":
        return visit.id ? runScreen(visit) : runsScreen(visit, this.#workflows);
      case "conversations":
        return conversationScreen(visit, this.#workflows);
      case "schedules":
        return schedulesScreen(visit);
      case "spend":
        return spendScreen(visit);
      case "start":
        return startScreen(visit, this.#workflows);
      default:
        return this.#inbox.element;
    }
  }
}

/** It floats, so it is always in sight and moves nothing. */
const warning = document.body.appendChild(el("p", { class: "toast warning", role: "alert" }));
/** @type {Board | undefined} */
let board;
/** @type {number | undefined} When the server last answered. */
let heardAt;

/** @param {string} [trouble] */
function warn(trouble) {
  if (!trouble && warning.textContent) Problem.clearOutages();
  const age = heardAt ? ` What you see is from ${moment(heardAt)}.` : "";
  const text = trouble && `${capitalised(trouble)}.${age} Trying again…`;
  redraw(warning, text, () => text);
}

async function keepInTouch() {
  if (!key.get()) await signIn();
  const watchdog = setTimeout(() => warn(NO_ANSWER), PATIENCE_MS);
  try {
    board ??= new Board(await get("v1/me"), await get("v1/workflows"));
    await board.refresh();
    clearTimeout(watchdog);
    heardAt = Date.now();
    warn();
  } catch (error) {
    clearTimeout(watchdog);
    if (hasStatus(error, 401)) await signInAgain();
    else warn(messageOf(error));
  }
}

async function signInAgain() {
  warn();
  const me = await signIn(KEY_REFUSED);
  // What one key was shown is not for another's eyes.
  if (board && (me.name !== board.me.name || me.role !== board.me.role)) location.reload();
  wake();
}

const wake = poll(new AbortController().signal, keepInTouch);
