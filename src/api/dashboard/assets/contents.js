// The files of a revision, and its differences from the one before.

import { get } from "./api.js";
import { button, counted, el, failure, fill, short, size } from "./dom.js";

/** @import { Change, Diff, FileContent, FileDiff, FileInfo, FileList } from "./types.js" */

/** An element for each line is slow past this many, so the rest are one block. */
const COLOURED_LINES = 2000;

/** @param {string} why */
function omitted(why) {
  return el("p", "muted", `${why === "Binary" ? "This is not text" : "This is over 1 MiB"}; sheaf pull downloads it.`);
}

/** @param {Change[]} changed */
export function changes(changed) {
  const rows = changed.map(({ name, checksum, commit, message }) => {
    const where = el("span", "muted", `${name} `, el("code", "", checksum ? short(commit ?? "") : "removed"));
    return el("li", "", message && el("span", "message", message), where);
  });
  return el("ul", "changes", ...rows);
}

/**
 * Adds a page to `list`, and a button for the next.
 * @template {{next?: string}} Page
 * @param {HTMLElement} list
 * @param {Page} page
 * @param {(page: Page) => HTMLElement[]} draw
 * @param {(after: string) => Promise<Page>} load
 */
function addPage(list, page, draw, load) {
  const [rows, after] = [draw(page), page.next];
  list.append(...rows);
  if (after) {
    const more = button("more", () => showMore(after).catch((error) => more.replaceWith(failure(error))), "Show more");
    const showMore = async (/** @type {string} */ after) => {
      more.disabled = true;
      addPage(list, await load(after), draw, load)[0]
        ?.querySelector("summary")
        ?.focus();
      more.remove();
    };
    list.append(more);
  }
  return rows;
}

/**
 * A file that is drawn when it is first opened.
 * @param {string} path
 * @param {HTMLElement} note
 * @param {() => Promise<HTMLElement>} draw
 */
function fold(path, note, draw) {
  const details = el("details", "file", el("summary", "", el("code", "", path), note));
  details.addEventListener("toggle", async () => details.append(await draw().catch(failure)), { once: true });
  return details;
}

/**
 * @param {string} route
 * @param {string | undefined} wanted
 */
export async function filesView(route, wanted) {
  /** @type {FileList} */
  const first = await get(`${route}/files`, { revision: wanted });
  const { revision } = first;
  const [list, total, filter] = [el("div", "files"), el("span", "muted"), el("input", "")];
  Object.assign(filter, { type: "search", placeholder: "Filter paths", ariaLabel: "Filter paths" });
  const row = (/** @type {FileInfo} */ file) =>
    fold(file.path, el("span", "muted", size(file.size)), async () => {
      /** @type {FileContent} */
      const content = await get(`${route}/file`, { revision, path: file.path });
      return content.omitted ? omitted(content.omitted) : el("pre", "", content.text);
    });
  /** @type {(after?: string) => Promise<FileList>} */
  const load = (after) => get(`${route}/files`, { revision, contains: filter.value, after });
  const show = (/** @type {FileList} */ page) => {
    fill(list);
    fill(total, counted(page.total, "file"));
    addPage(list, page, ({ items }) => items.map(row), load);
  };
  let timer = 0;
  filter.addEventListener("input", () => {
    clearTimeout(timer);
    const typed = filter.value;
    const search = () => load().then((page) => typed === filter.value && show(page));
    timer = setTimeout(() => search().catch((error) => fill(list, failure(error))), 150);
  });
  show(first);
  return el("div", "", el("div", "line", el("code", "", short(revision)), total), filter, list);
}

/**
 * @param {string} route
 * @param {string | undefined} to
 * @param {string | undefined} entry
 */
export async function diffView(route, to, entry) {
  /** @type {Diff} */
  const diff = await get(`${route}/diff`, { to, entry });
  const list = el("div", "files");
  const draw = (/** @type {Diff} */ page) => page.files.map((file) => fileDiff(file, diff.total <= 12));
  addPage(list, diff, draw, (after) => get(`${route}/diff`, { from: diff.from, to: diff.to, entry, after }));
  const sum = (/** @type {string} */ revision) => el("code", "", short(revision).split("@sha256:").pop());
  const range = el("span", "", diff.from ? sum(diff.from) : "nothing retained", " → ", sum(diff.to));
  const line = el("div", "line", range, el("span", "muted", `${counted(diff.total, "file")} changed`));
  return el("div", "", line, changes(diff.changed), list);
}

/**
 * @param {FileDiff} file
 * @param {boolean} isOpen
 */
function fileDiff({ path, mode, previousMode, patch, omitted: why }, isOpen) {
  const lines = patch.split("\n").slice(0, -1);
  const [added, removed] = ["+", "-"].map((sign) => lines.filter((line) => line.startsWith(sign)).length);
  const what = !previousMode ? "added " : !mode ? "removed " : mode !== previousMode && `mode ${mode} `;
  const counts = [added && el("ins", "", `+${added} `), removed && el("del", "", `−${removed}`)];
  const details = fold(path, el("span", "muted", what, ...counts.map((count) => count || null)), async () => {
    if (why) return omitted(why);
    const coloured = lines.slice(0, COLOURED_LINES).map((line) => {
      return el("span", { "+": "added", "-": "removed", "@": "hunk" }[line.charAt(0)] ?? "", `${line}\n`);
    });
    return el("pre", "patch", ...coloured, el("span", "", lines.slice(COLOURED_LINES).join("\n")));
  });
  details.open = isOpen && patch !== "";
  return details;
}
