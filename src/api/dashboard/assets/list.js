// The counts by state, and the list of what is searched for or needs attention.

import { button, byId, el, refill } from "./dom.js";
import { isObject, link } from "./nodes.js";

/** @import { Graph, GraphNode, State } from "./types.js" */

/** @type {State[]} */
const BY_URGENCY = ["Failed", "Missing", "Waiting", "Held", "Progressing", "Ready"];
const MAX_ROWS = 200;

/**
 * Sorts the most urgent first, and what is unknown last.
 * @param {GraphNode} a
 * @param {GraphNode} b
 */
export function byUrgency(a, b) {
  const rank = (/** @type {GraphNode} */ node) => (BY_URGENCY.indexOf(node.state) + 7) % 7;
  // A set comes before its members, which may be many and fail for its reason.
  return rank(a) - rank(b) || Number(b.kind === "BundleSet") - Number(a.kind === "BundleSet");
}

/**
 * @param {Graph} graph
 * @param {string} chosen
 * @param {(state: string) => void} onChoose
 */
export function drawCounts(graph, chosen, onChoose) {
  const chips = BY_URGENCY.map((state) => {
    const count = graph.nodes.filter((node) => isObject(node) && node.state === state).length;
    const label = [el("b", "", count.toLocaleString("en")), ` ${state}`];
    const chip = button("chip", () => onChoose(state === chosen ? "" : state), ...label);
    Object.assign(chip.dataset, { state, key: state });
    chip.ariaPressed = String(state === chosen);
    return (count > 0 || state === chosen) && chip;
  });
  refill(byId("counts", HTMLElement), ...chips);
}

/**
 * Without a filter, it lists what has failed, if the graph is too large to see that at a glance.
 * @param {Graph} graph
 * @param {((node: GraphNode) => boolean) | null} filter
 * @param {(id: string) => void} onSelect
 * @returns {boolean} Whether there is anything to show.
 */
export function drawList(graph, filter, onSelect) {
  const isBroken = (/** @type {GraphNode} */ node) => isObject(node) && ["Failed", "Missing"].includes(node.state);
  const nodes = graph.nodes.filter(filter ?? isBroken).sort(byUrgency);
  const rest = nodes.length - MAX_ROWS;
  refill(
    byId("list", HTMLElement),
    el("h2", "", filter ? "Found" : "Needs attention", el("span", "muted", ` ${nodes.length.toLocaleString("en")}`)),
    ...nodes.slice(0, MAX_ROWS).map((node) => link(node, graph, onSelect)),
    rest > 0 && el("p", "muted", `and ${rest.toLocaleString("en")} more; search to narrow them down`),
  );
  return filter !== null || (nodes.length > 0 && graph.layout.frames.length > 0);
}
