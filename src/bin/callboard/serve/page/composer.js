// A box that starts a run, and is safe to press twice.

/** @import { Json, Report } from "./types.js" */
import { post, randomId } from "./api.js";
import { el } from "./dom.js";
import { FilePicker } from "./files.js";
import { Problem } from "./poll.js";

/**
 * @typedef {object} ComposerOptions
 * @property {string} label
 * @property {string} action The button's label.
 * @property {number} rows
 * @property {(text: string, id: string) => { url: string, input: Json }} request The same for the same `id`.
 * @property {(run: Report) => void} onStart
 */

/** @param {ComposerOptions} options */
export function composer({ label, action, rows, request, onStart }) {
  const box = el("textarea", { rows, "aria-label": label, placeholder: label });
  const button = el("button", { class: "primary" }, action);
  const problem = new Problem();
  const picker = new FilePicker();
  // It lasts until a start is confirmed, so a request that is sent again joins the first one's run.
  let id = randomId();
  /** @type {string | undefined} The request that `id` has been used for. */
  let sent;

  async function start() {
    const text = box.value;
    const { picked } = picker;
    if (!text.trim() && picked.length === 0) throw new Error("write something first");
    const files = await picker.read();
    const withFiles = () => {
      const { url, input } = request(text, id);
      return { url, input: files.length > 0 ? { ...input, files } : input };
    };
    if (sent && sent !== JSON.stringify(withFiles())) id = randomId();
    const { url, input } = withFiles();
    sent = JSON.stringify({ url, input });
    button.ariaDisabled = "true";
    const run = await post(url, input, { "idempotency-key": id }).finally(
      () => (button.ariaDisabled = "false"),
    );
    [id, sent] = [randomId(), undefined];
    if (box.value === text) box.value = "";
    picker.remove(picked);
    onStart(run);
  }

  const footer = el(
    "footer",
    {},
    problem.element,
    el("small", { class: "keys" }, "Ctrl+Enter"),
    picker.controls,
    button,
  );
  const element = el("form", { class: "composer" }, box, picker.list, footer);
  element.addEventListener("submit", (event) => {
    event.preventDefault();
    problem.attempt(start, `Press ${action} again: it will not run twice.`);
  });
  button.addEventListener("click", (event) => event.detail > 1 && event.preventDefault());
  box.addEventListener("input", () => problem.clear());
  box.addEventListener("paste", ({ clipboardData: pasted }) => {
    // Text from an office program comes with a picture of itself.
    if (picker.isOffered && pasted && !pasted.types.includes("text/plain")) picker.add(pasted.files);
  });
  box.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) element.requestSubmit();
  });
  return { element, box, picker };
}
