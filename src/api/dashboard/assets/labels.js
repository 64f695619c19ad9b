// Fits names into nodes, so that two which differ still look different.

/** What two lines of a node hold. */
const ROOM = 32;
/** A word with its separator, or a part of a long one. */
const WORD = /[^-./]{1,10}[-./]?|[-./]/g;

/**
 * A name that is too long keeps each word at which it parts from another name, and as much of its ends as fits.
 * @param {string[]} names
 */
export function labels(names) {
  const spelled = names.map((name) => [...(name.match(WORD) ?? [])]);
  /** The words that follow each beginning. @type {Map<string, Set<string>>} */
  const sequels = new Map();
  for (const words of spelled) {
    let start = "";
    for (const word of words) {
      sequels.set(start, (sequels.get(start) ?? new Set()).add(word));
      start += word;
    }
  }
  return spelled.map((words) => {
    if (words.join("").length <= ROOM) return words.join("");
    const kept = words.map((_, index) => sequels.get(words.slice(0, index).join(""))?.size !== 1);
    return shorten(words, kept);
  });
}

/**
 * @param {string[]} words
 * @param {boolean[]} needed For each word, whether it must stay.
 */
function shorten(words, needed) {
  const spell = (/** @type {boolean[]} */ kept) =>
    words
      .map((word, index) => (kept[index] ? word : "…"))
      .join("")
      .replace(/[-.]?…+/g, "…");
  const fromTheEnds = words.flatMap((_, index) => [words.length - 1 - index, index]);
  let kept = needed;
  for (const index of fromTheEnds) {
    const more = kept.with(index, true);
    if (spell(more).length > ROOM) break;
    kept = more;
  }
  return spell(kept);
}
