// What the Files and Diff tabs share: files that fold, in pages.

import { button, leading } from "./address.js";
import { el, keyed } from "./dom.js";

/** @import { View } from "./address.js" */
/** @import { Child } from "./dom.js" */
/** @import { HistoryEntry } from "./types.js" */

/** @typedef {{route: string, history: HistoryEntry[], entry: HistoryEntry}} Chosen An entry of a Bundle's history. */

const MAX_PAGES = 20;

/**
 * As many pages as the view asks for.
 * @template {{next?: string}} Page
 * @param {View} view
 * @param {(after?: string) => Promise<Page>} load
 */
export async function readPages(view, load) {
  const first = await load();
  const [pages, wanted] = [[first], Math.min(Number(view.pages) || 1, MAX_PAGES)];
  for (let last = first; last.next && pages.length < wanted; pages.push(last)) last = await load(last.next);
  return { first, pages };
}

/**
 * @param {{next?: string}[]} pages
 * @param {string} advice How to get at the rest, once the page has as many rows as it can bear.
 */
export function nextPage(pages, advice) {
  if (!pages.at(-1)?.next) return null;
  if (pages.length >= MAX_PAGES) return el("p", "note", `There are more; ${advice}.`);
  return button("more", { pages: String(pages.length + 1) }, "Show more");
}

/**
 * @param {{path: string, note: Child[], opensByItself?: boolean}} file
 * @param {View} view
 * @param {() => Child} draw Is called only if the file is open.
 */
export function fold({ path, note, opensByItself }, view, draw) {
  const isOpen = view.open.includes(path) || (Boolean(opensByItself) && !view.closed.includes(path));
  const without = (/** @type {string[]} */ paths) => paths.filter((other) => other !== path);
  const [open, closed] = [without(view.open), without(view.closed)];
  if (!isOpen) open.push(path);
  else if (opensByItself) closed.push(path);
  const summary = leading(el("summary", "", el("code", "", path), el("span", "muted", ...note)), { open, closed });
  return keyed(path, Object.assign(el("details", "file", summary, isOpen && draw()), { open: isOpen }));
}

/** @param {string} why */
export function omitted(why) {
  return el("p", "muted", `${why === "Binary" ? "This is not text" : "This is over 1 MiB"}; sheaf pull downloads it.`);
}
