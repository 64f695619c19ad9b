// A Bundle's history, and which of its entries the address means.

import { button, option } from "./address.js";
import { checksum, el, keyed, short, time } from "./dom.js";

/** @import { View } from "./address.js" */
/** @import { Change, HistoryEntry } from "./types.js" */

/** So many digits of a checksum name a revision in the address and in commands. */
export const NAMING_DIGITS = 12;
const FOLLOW = { revision: "", entry: "", from: "", pages: "" };

/** @param {HistoryEntry[]} history Newest first. */
export function servedEntry(history) {
  return history.find((entry) => entry.served);
}

/**
 * @param {HistoryEntry[]} history
 * @param {string} wanted A revision, or the start of its checksum.
 * @param {string} [number] Chooses among the times that it was served.
 */
export function findEntry(history, wanted, number) {
  const same = history.filter(({ revision }) => revision === wanted || checksum(revision, wanted.length) === wanted);
  return same.find(({ served }) => String(served?.number) === number) ?? same[0];
}

/**
 * @param {HistoryEntry[]} history
 * @param {View} view
 */
export function chosenEntry(history, { revision, entry }) {
  return revision ? findEntry(history, revision, entry) : servedEntry(history);
}

/** @param {HistoryEntry} entry */
function stepTo({ revision, served }) {
  return { ...FOLLOW, revision: checksum(revision, NAMING_DIGITS), entry: served?.number.toString() ?? "" };
}

/** @param {HistoryEntry} entry */
function place({ served }) {
  return served ? `#${served.number}` : "never served";
}

/**
 * Says which revision a tab shows, and offers the others.
 * @param {HistoryEntry[]} history
 * @param {View} view
 */
export function revisionPicker(history, view) {
  const [chosen, served] = [chosenEntry(history, view), servedEntry(history)];
  const name = (/** @type {HistoryEntry} */ entry) =>
    [place(entry), checksum(entry.revision), entry.changed?.[0]?.message].filter(Boolean).join(" · ");
  const select = el(
    "select",
    "steps",
    option(served ? `Whichever is served (now ${place(served)})` : "Whichever is served", FOLLOW, !view.revision),
    view.revision && !chosen && option(view.revision, {}, true),
    ...history.map((entry) => option(name(entry), stepTo(entry), Boolean(view.revision) && entry === chosen)),
  );
  select.ariaLabel = "Revision";
  const back = button("link", FOLLOW, "Show the served one");
  const note = chosen
    ? chosen.revision !== served?.revision && ["This is not the revision that is served. ", back]
    : view.revision
      ? [`This Bundle does not retain the revision ${view.revision}. `, back]
      : ["Nothing has been served yet."];
  return el("div", "picker", select, note && el("p", "note", ...note));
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
 * @param {HistoryEntry[]} history
 * @param {View} view
 */
export function historyView(history, view) {
  const [served, chosen] = [servedEntry(history), view.revision && chosenEntry(history, view)];
  const cards = history.map((entry) => {
    const { revision, createdAt, changed = [] } = entry;
    const to = (/** @type {string} */ tab) => keyed(tab, button("link", { ...stepTo(entry), tab }, tab));
    const badge = entry === served && el("span", "badge", "served");
    const when = el("span", "muted", time(entry.served?.at ?? createdAt), badge);
    const card = el(
      "li",
      "card",
      el("div", "line", el("code", "", short(revision)), el("span", "muted", place(entry))),
      changes(changed),
      el("div", "line", when, el("span", "", to("Files"), to("Diff"))),
    );
    card.ariaCurrent = String(entry === chosen);
    return keyed(`${place(entry)} ${revision}`, card);
  });
  return cards.length > 0 ? el("ol", "cards", ...cards) : el("p", "muted", "Nothing has been built yet.");
}
