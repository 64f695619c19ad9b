// The counts by state, and the list of what is searched for or needs attention.

import { button } from "./address.js";
import { byId, el, keyed, refill } from "./dom.js";
import { links } from "./nodes.js";
import { BY_URGENCY, find } from "./search.js";

/** @import { Step, View } from "./address.js" */
/** @import { Graph, GraphNode, State } from "./types.js" */

const [counts, list] = [byId("counts", HTMLElement), byId("list", HTMLElement)];

/**
 * A button for each state that some of the nodes are in.
 * @param {GraphNode[]} nodes
 * @param {string} chosen
 * @param {(state: State) => Step} stepTo
 */
export function chips(nodes, chosen, stepTo) {
  return BY_URGENCY.map((state) => {
    const count = nodes.filter((node) => node.state === state).length;
    const chip = keyed(state, button("chip", stepTo(state), el("b", "", count.toLocaleString("en")), ` ${state}`));
    chip.dataset.state = state;
    chip.ariaPressed = String(state === chosen);
    return (count > 0 || state === chosen) && chip;
  });
}

/**
 * The counts and the list are made from the same nodes, so they agree. Without a search or a state, it lists what has
 * failed, if the graph is too large to see that at a glance.
 * @param {Graph} graph
 * @param {View} view
 * @returns {Set<GraphNode>} What the search and the state let through.
 */
export function drawList(graph, view) {
  const found = find(graph.nodes, view.search);
  const chosen = BY_URGENCY.find((state) => state === view.state) ?? "";
  refill(counts, ...chips(found, chosen, (state) => ({ state: state === chosen ? "" : state, node: "", rows: "" })));

  const [matching, isFiltered] = [
    found.filter((node) => !chosen || node.state === chosen),
    chosen || view.search.trim(),
  ];
  const listed = isFiltered ? matching : matching.filter(({ state }) => state === "Failed" || state === "Missing");
  list.hidden = Boolean(view.node) || !(isFiltered || (listed.length > 0 && graph.layout.frames.length > 0));
  const count = el("span", "muted", ` ${listed.length.toLocaleString("en")}`);
  const hint = `Nothing${view.namespace && ` in ${view.namespace}`} matches. Try a name, consumer/NAME, or a reason.`;
  refill(
    list,
    el("h2", "", isFiltered ? "Found" : "Needs attention", count),
    listed.length > 0 ? links(listed, graph, view) : el("p", "muted", hint),
  );
  return new Set(matching);
}

export function clearList() {
  refill(counts);
  refill(list);
  list.hidden = true;
}
