// Which nodes a search finds, and in which order.

import { checksum } from "./dom.js";
import { isObject } from "./nodes.js";

/** @import { GraphNode, State } from "./types.js" */

/** @type {State[]} */
export const BY_URGENCY = ["Failed", "Missing", "Waiting", "Held", "Progressing", "Ready"];
/** A shorter word is too often part of a reason or a checksum by chance. */
const MIN_LETTERS = 4;

/**
 * Sorts the most urgent first, and what is unknown last.
 * @param {GraphNode} a
 * @param {GraphNode} b
 */
export function byUrgency(a, b) {
  const rank = (/** @type {GraphNode} */ node) => (BY_URGENCY.indexOf(node.state) + 7) % 7;
  // A source or a set comes before what is made from it, which may be much and fail for its reason.
  const isOrigin = (/** @type {GraphNode} */ node) => Number(!isObject(node) || node.kind === "BundleSet");
  return rank(a) - rank(b) || isOrigin(b) - isOrigin(a);
}

/**
 * The nodes that match every word. One that has just that name comes first.
 * @param {GraphNode[]} nodes
 * @param {string} text
 */
export function find(nodes, text) {
  const words = text.toLowerCase().split(/\s+/).filter(Boolean);
  const isExact = (/** @type {GraphNode} */ { name }) => Number(words.some((word) => `/${word}`.endsWith(`/${name}`)));
  const found = nodes.filter((node) => words.every((word) => matches(node, word)));
  return found.sort((a, b) => isExact(b) - isExact(a) || byUrgency(a, b));
}

/**
 * @param {GraphNode} node
 * @param {string} word In lower case.
 */
function matches({ kind, namespace, name, member, state, reason, next, revision }, word) {
  if (word.startsWith("set:")) return Boolean(member?.set.endsWith(`/${word.slice("set:".length)}`));
  const [path, prefix] = [`${namespace}/${name}`.toLowerCase(), word.slice(0, word.indexOf("/") + 1)];
  const isOfKind = [`${kind}/`, `${kind}s/`].some((spelling) => spelling.toLowerCase() === prefix);
  if (path.includes(isOfKind ? word.slice(prefix.length) : word)) return true;
  if (member?.directory.toLowerCase().includes(word)) return true;
  if (word.length < MIN_LETTERS) return false;
  const isSaid = [state, reason, next?.reason].some((said) => said?.toLowerCase().includes(word));
  return isSaid || checksum(revision ?? "", word.length) === word;
}
