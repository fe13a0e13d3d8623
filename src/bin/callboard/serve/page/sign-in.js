// Asking for a key.

/** @import { Identity } from "./types.js" */
import { get, hasStatus, key } from "./api.js";
import { el } from "./dom.js";
import { labelled } from "./fields.js";
import { Problem } from "./poll.js";

export const KEY_REFUSED =
  "The server no longer accepts your key: it has been revoked or replaced. Sign in with another.";

/**
 * Covers the page until a key is accepted. What is typed on the page stays as it is.
 * @param {string} [why]
 * @returns {Promise<Identity>}
 */
export function signIn(why) {
  key.forget();
  const input = el("input", {
    type: "password",
    autocomplete: "current-password",
    required: true,
    pattern: String.raw`\s*[!-~]+\s*`,
    autofocus: true,
  });
  const hint = [
    "The first operator's key is in ",
    el("code", {}, ".callboard/operator.key"),
    ", or in ",
    el("code", {}, "CALLBOARD_OPERATOR_KEY"),
    ". This tab keeps it until it is closed.",
  ];
  const problem = new Problem();
  const form = el(
    "form",
    { class: "card" },
    el("h1", {}, el("img", { src: "page/icon.svg", alt: "", width: 28, height: 28 }), "Sign in to Callboard"),
    why && el("p", { class: "notice", role: "alert" }, why),
    el("input", { autocomplete: "username", value: "callboard", hidden: true }),
    labelled("Key", input),
    el("small", {}, hint),
    problem.element,
    el("button", { class: "primary" }, "Sign in"),
  );
  const dialog = el("dialog", { "aria-label": "Sign in" }, form);
  // Escape must not uncover the page.
  dialog.addEventListener("close", () => dialog.isConnected && dialog.showModal());
  document.body.append(dialog);
  dialog.showModal();

  return new Promise((resolve) => {
    const tryKey = async () => {
      key.set(input.value.trim());
      try {
        resolve(await get("v1/me"));
        dialog.remove();
      } catch (error) {
        key.forget();
        throw hasStatus(error, 401) ? new Error("the server does not know this key") : error;
      }
    };
    form.addEventListener("submit", (event) => {
      event.preventDefault();
      problem.attempt(tryKey);
    });
  });
}
