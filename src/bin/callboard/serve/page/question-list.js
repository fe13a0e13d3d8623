// A column of question cards. Cards are added only at its end, and leave only when dismissed.

/** @import { Identity, InputRequest } from "./types.js" */
import { el, isOnScreen } from "./dom.js";
import { Problem } from "./poll.js";
import { QuestionCard } from "./question-card.js";

/** How many cards are added at a time. */
export const BATCH_SIZE = 20;
/** Past this many cards, more wait for a click. */
const MOST_CARDS = 60;

/**
 * @typedef {object} ListOptions
 * @property {Identity} me
 * @property {() => void} onChange Called after an answer or a dismissal.
 * @property {string} [emptyText]
 * @property {() => Promise<InputRequest[]>} [findMore] Looks for questions beyond the listing.
 */

export class QuestionList {
  #list = el("ul", { tabindex: -1 });
  #problem = new Problem();
  #more = el(
    "button",
    { hidden: true, click: () => this.#problem.attempt(() => this.#showMore()) },
    "Show more questions",
  );
  element = el("div", { class: "questions" }, this.#list, this.#more, this.#problem.element);
  /** @type {Set<QuestionCard>} */
  #cards = new Set();
  /** The ids of all the questions that have had a card. */
  #seen = new Set();
  /** @type {InputRequest[]} */
  #listing = [];
  #options;

  /** @param {ListOptions} options */
  constructor(options) {
    this.#options = options;
  }

  get closed() {
    return [...this.#cards].filter((card) => !card.isOpen);
  }

  /** @param {InputRequest[]} questions */
  unseen(questions) {
    return questions.filter(({ id }) => !this.#seen.has(id));
  }

  /**
   * Adds cards for new questions. Of the open cards, it reads again those that are in sight and
   * those that have just left the listing, so that a long list costs no more than a short one.
   * @param {InputRequest[]} listing Open questions, oldest first.
   * @param {boolean} mayBeMore Whether there may be others that have no card.
   */
  async update(listing, mayBeMore = false) {
    const left = new Set(this.#listing.map(({ id }) => id));
    for (const { id } of listing) left.delete(id);
    const stale = [...this.#cards].filter(
      (card) => card.isOpen && (left.has(card.id) || isOnScreen(card.element)),
    );
    await Promise.all(stale.map((card) => card.refresh()));
    this.#listing = listing;
    if (this.#cards.size < MOST_CARDS) await this.#add(listing);
    this.#more.hidden = !mayBeMore && this.unseen(listing).length === 0;
    if (this.#options.emptyText && this.#more.hidden) this.#list.dataset.empty = this.#options.emptyText;
    else delete this.#list.dataset.empty;
  }

  async #showMore() {
    const listed = this.unseen(this.#listing);
    await this.#add(listed.length > 0 ? listed : ((await this.#options.findMore?.()) ?? []));
    this.#options.onChange();
  }

  /** @param {InputRequest[]} questions */
  async #add(questions) {
    const options = {
      me: this.#options.me,
      onAnswer: this.#options.onChange,
      onDismiss: (/** @type {QuestionCard} */ card) => this.dismiss([card]),
    };
    const ids = this.unseen(questions)
      .slice(0, BATCH_SIZE)
      .map(({ id }) => id);
    for (const card of await Promise.all(ids.map((id) => QuestionCard.load(id, options)))) {
      if (!card || this.#seen.has(card.id)) continue;
      this.#seen.add(card.id);
      this.#cards.add(card);
      this.#list.append(card.element);
      card.settle();
    }
  }

  /** @param {QuestionCard[]} cards */
  dismiss(cards) {
    const next = cards.at(-1)?.element.nextElementSibling;
    for (const card of cards) {
      this.#cards.delete(card);
      card.element.remove();
    }
    for (const card of this.#cards) card.settle();
    (next instanceof HTMLElement ? next : this.#list).focus({ preventScroll: true });
    this.#options.onChange();
  }
}
