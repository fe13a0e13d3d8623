// The open questions. The inbox outlasts a visit to another screen, and so does what is typed in it.

/** @import { Identity, InputRequest } from "./types.js" */
import { get, Resource, withQuery } from "./api.js";
import { el, setVisible } from "./dom.js";
import { BATCH_SIZE, QuestionList } from "./question-list.js";

/**
 * A page has the newest question first.
 * @param {string} [before]
 */
const pageUrl = (before) => withQuery("v1/inputs", { limit: BATCH_SIZE, before });

export class Inbox {
  /** @type {Resource<InputRequest[]>} */
  #newest = new Resource(pageUrl());
  #list;
  #dismiss = el(
    "button",
    { class: "invisible", click: () => this.#list.dismiss(this.#list.closed) },
    "Dismiss all closed",
  );
  /** Whether the last page has been reached, and no question can have been missed since. */
  #hasAll = false;

  /**
   * @param {Identity} me
   * @param {() => void} onChange Called after an answer or a dismissal.
   */
  constructor(me, onChange) {
    this.#list = new QuestionList({
      me,
      onChange,
      emptyText: "Nothing waits for you.",
      findMore: () => this.#findMore(),
    });
    const header = el("header", { class: "title" }, el("h1", {}, "Inbox"), this.#dismiss);
    this.element = el("section", { class: "narrow" }, header, this.#list.element);
  }

  /** Brings the cards up to date, if they are shown, and gives the number of open questions as text. */
  async refresh() {
    const newest = await this.#newest.read();
    const isFull = newest.length === BATCH_SIZE;
    if (this.element.isConnected) {
      if (this.#list.unseen(newest).length === BATCH_SIZE) this.#hasAll = false;
      await this.#list.update(newest.toReversed(), isFull && !this.#hasAll);
      setVisible(this.#dismiss, this.#list.closed.length > 0);
    }
    return isFull ? `${BATCH_SIZE}+` : String(newest.length || "");
  }

  /** Goes back through the pages to the first that has a question without a card. */
  async #findMore() {
    /** @type {InputRequest[]} */
    let page = await get(pageUrl());
    while (page.length === BATCH_SIZE && this.#list.unseen(page).length === 0)
      page = await get(pageUrl(page.at(-1)?.id));
    this.#hasAll = page.length < BATCH_SIZE;
    return page.toReversed();
  }
}
