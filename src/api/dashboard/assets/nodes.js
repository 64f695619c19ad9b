// How a node is named and shown, in the graph and in lists.

import { button, el, short, svg } from "./dom.js";

/** @import { Graph, GraphNode, Kind } from "./types.js" */

/** @type {Record<Kind, string>} */
const ICONS = {
  Repository:
    "M5 5.5v5M5 2a1.75 1.75 0 1 0 .01 0M5 10.5a1.75 1.75 0 1 0 .01 0M11.5 3.5a1.75 1.75 0 1 0 .01 0M11.5 7c0 2.5-6.5 1-6.5 3.5",
  FluxSource: "M8 2v8M4.5 6.5 8 10l3.5-3.5M3 13.5h10",
  Bundle: "M8 1.75 13.5 4.75v6.5L8 14.25l-5.5-3v-6.5zM2.5 4.75 8 7.75l5.5-3M8 7.75v6.5",
  Consumer: "M2 3h12v10H2zM5 6.25 7 8 5 9.75M8.75 10h2.5",
};

/** @param {GraphNode} node */
export function isObject(node) {
  return node.kind === "Bundle" || node.kind === "Consumer";
}

/** @param {GraphNode} node */
export function icon(node) {
  return el("span", "icon", svg("svg", { viewBox: "0 0 16 16" }, svg("path", { d: ICONS[node.kind] })));
}

/**
 * A repository goes by the end of its address, and the rest goes below that.
 * @param {GraphNode} node
 */
export function nameOf(node) {
  return isObject(node)
    ? node.name
    : (node.name
        .replace(/(\.git)?\/*$/, "")
        .split(/[/:]/)
        .pop() ??
        "") ||
        node.name;
}

/**
 * @param {GraphNode} node
 * @param {boolean} withNamespace
 */
export function title(node, withNamespace) {
  const prefix = withNamespace && isObject(node) && el("span", "muted", `${node.namespace}/`);
  return el("span", "name", prefix, nameOf(node));
}

/**
 * The state in a few words, so that colour is never the only sign of it.
 * @param {GraphNode} node
 * @param {Graph} graph
 */
export function gist(node, graph) {
  const cause = graph.byId.get(node.cause ?? "");
  if (node.state === "Waiting" && cause) return `Waits for ${cause.name === node.name ? "its Bundle" : nameOf(cause)}`;
  if (node.reason === "AgentPending") return "Waits for its agent";
  if (node.state === "Ready")
    return `Ready · ${short(node.revision ?? "")
      .split("@sha256:")
      .pop()}`;
  if (node.state === "Missing") return `No such ${node.kind}`;
  if (node.kind === "FluxSource" && !node.reason) return node.name.split("/")[0] ?? "";
  return node.reason || node.name.replace(/^(\w+:\/\/)?(\w+@)?/, "").replace(/[/:][^/:]*\/*$/, "");
}

/**
 * The node, what it waits for, and so on, as `sheaf why` has it.
 * @param {GraphNode} start
 * @param {Graph} graph
 */
export function causes(start, graph) {
  const chain = new Set([start]);
  for (const node of chain) {
    const cause = graph.byId.get(node.explainedBy ?? "");
    if (cause) chain.add(cause);
  }
  return [...chain];
}

/**
 * A line of a list that leads to a node.
 * @param {GraphNode} node
 * @param {Graph} graph
 * @param {(id: string) => void} onSelect
 */
export function link(node, graph, onSelect) {
  const text = el("span", "text", title(node, true), el("span", "gist", gist(node, graph)));
  const row = button("row", () => onSelect(node.id), icon(node), text);
  Object.assign(row.dataset, { state: node.state, key: node.id });
  return row;
}
