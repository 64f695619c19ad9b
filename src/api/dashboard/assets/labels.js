// Fits names into nodes, so that two which differ still look different.

/** What two lines of a node hold. */
const ROOM = 34;
/** How much is always kept of each end. */
const END = 11;

/**
 * A name that is too long keeps both its ends, and the place where it parts from the name that is most like it.
 * @param {string[]} names
 */
export function labels(names) {
  const sorted = [...new Set(names)].sort();
  const shortened = sorted.map((name, index) => {
    const parting = Math.max(sharedStart(name, sorted[index - 1]), sharedStart(name, sorted[index + 1]));
    return /** @type {const} */ ([name, shorten(name, parting)]);
  });
  const byName = new Map(shortened);
  return names.map((name) => byName.get(name) ?? name);
}

/**
 * @param {string} name
 * @param {number} parting
 */
function shorten(name, parting) {
  if (name.length <= ROOM) return name;
  const [head, tail, rest] = [name.slice(0, END), name.slice(-END), ROOM - END - 1];
  if (parting < rest - 2) return `${name.slice(0, rest)}…${tail}`;
  if (parting >= name.length - rest) return `${head}…${name.slice(-rest)}`;
  const middle = name.slice(parting - 3).slice(0, rest - END - 1);
  return `${head}…${middle}…${tail}`;
}

/**
 * @param {string} name
 * @param {string} other
 */
function sharedStart(name, other = "") {
  let length = 0;
  while (length < name.length && name[length] === other[length]) length += 1;
  return length;
}
