// Files in messages: picking them, and showing them without their data.

/** @import { FileValue, Json } from "./types.js" */
import { el, fill } from "./dom.js";
import { count } from "./format.js";
import { isObject } from "./json.js";
import { visible, visibleText } from "./text.js";

/**
 * @param {File} file
 * @returns {Promise<FileValue>}
 */
function read(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.addEventListener("error", () => reject(new Error(`${file.name} cannot be read`)));
    reader.addEventListener("load", () => {
      const [, data = ""] = String(reader.result).split(";base64,");
      resolve({ name: file.name, mediaType: file.type || "application/octet-stream", data });
    });
    reader.readAsDataURL(file);
  });
}

/** The files that will go with the next message. */
export class FilePicker {
  /** @type {File[]} */
  picked = [];
  list = el("ul", { class: "files" });
  #input = el("input", { type: "file", multiple: true, hidden: true, change: () => this.#takeChosen() });
  #button = el("button", { type: "button", hidden: true, click: () => this.#input.click() }, "Attach");
  controls = [this.#input, this.#button];

  get isOffered() {
    return !this.#button.hidden;
  }

  /** @param {boolean} isOffered Whether the message can have files. If not, those that were picked go. */
  offer(isOffered) {
    this.#button.hidden = !isOffered;
    if (!isOffered) this.remove(this.picked);
  }

  /** @param {Iterable<File>} files */
  add(files) {
    this.#show([...this.picked, ...files]);
  }

  /** @param {File[]} files */
  remove(files) {
    this.#show(this.picked.filter((file) => !files.includes(file)));
  }

  read() {
    return Promise.all(this.picked.map(read));
  }

  #takeChosen() {
    this.add(this.#input.files ?? []);
    // Otherwise choosing the same file again would be no change.
    this.#input.value = "";
  }

  /** @param {File[]} files */
  #show(files) {
    this.picked = files;
    const row = (/** @type {File} */ file) => {
      const label = `Remove ${visibleText(file.name)}`;
      const remove = {
        type: "button",
        class: "quiet",
        "aria-label": label,
        click: () => this.remove([file]),
      };
      return el("li", {}, visible(file.name), el("button", remove, "×"));
    };
    fill(this.list, files.map(row));
  }
}

/**
 * The names of an input's files.
 * @param {Json} input
 * @returns {string[]}
 */
export const filesIn = (input) =>
  Array.isArray(input?.files)
    ? input.files.flatMap((/** @type {Json} */ file) => (typeof file?.name === "string" ? [file.name] : []))
    : [];

/**
 * `value` with a size in place of each file's data. What is up for approval is never shown this way.
 * @param {Json} value
 * @returns {Json}
 */
export function abridged(value) {
  if (Array.isArray(value)) return value.map(abridged);
  if (!isObject(value)) return value;
  const isFile = "mediaType" in value || "mimeType" in value;
  const shown = (/** @type {[string, Json]} */ [key, item]) =>
    isFile && ["data", "blob"].includes(key) && typeof item === "string"
      ? [key, `[${count(Math.floor((item.replace(/==?$/, "").length * 3) / 4), "byte")}]`]
      : [key, abridged(item)];
  return Object.fromEntries(Object.entries(value).map(shown));
}
