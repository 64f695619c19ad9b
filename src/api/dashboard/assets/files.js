// The files of a revision.

import { Refusal } from "./api.js";
import { counted, el, failure, short, size } from "./dom.js";
import { fold, nextPage, omitted, readPages } from "./folds.js";

/** @import { View } from "./address.js" */
/** @import { Draw, Reader } from "./details.js" */
/** @import { Chosen } from "./folds.js" */
/** @import { FileContent, FileList } from "./types.js" */

/**
 * @param {Chosen} chosen
 * @param {View} asked
 * @param {Reader} reader
 * @returns {Promise<Draw>}
 */
export async function readFiles({ route, entry: { revision } }, asked, reader) {
  /** @type {(after?: string) => Promise<FileList>} */
  const load = (after) => reader.getFixed(`${route}/files`, { revision, contains: asked.filter, after });
  const { first, pages } = await readPages(asked, load);
  const sizes = new Map(pages.flatMap(({ items }) => items).map((file) => [file.path, size(file.size)]));
  /** @type {Map<string, FileContent | Refusal>} */
  const contents = new Map();
  for (const path of asked.open) {
    contents.set(path, await reader.getFixed(`${route}/file`, { revision, path }).catch(ifRefused));
  }
  return (view) => {
    const filter = { type: "search", name: "filter", placeholder: "Filter paths", ariaLabel: "Filter paths" };
    // An open file stays, even if the filter or the page leaves it out, or a new revision lacks it.
    const paths = [...view.open.filter((path) => !sizes.has(path)), ...sizes.keys()];
    const rows = paths.map((path) => fold({ path, note: [sizes.get(path)] }, view, () => text(contents.get(path))));
    return [
      el("div", "line", el("code", "", short(revision)), el("span", "muted", counted(first.total, "file"))),
      Object.assign(el("input", ""), filter, { value: view.filter, autocomplete: "off" }),
      el("div", "files", ...rows),
      nextPage(pages, "filter the paths"),
    ];
  };
}

/** @param {unknown} error */
function ifRefused(error) {
  if (error instanceof Refusal) return error;
  throw error;
}

/** @param {FileContent | Refusal | undefined} content */
function text(content) {
  if (!content) return el("p", "muted", "Loading…");
  if (content instanceof Refusal) return failure(content);
  return content.omitted ? omitted(content.omitted) : el("pre", "", content.text);
}
