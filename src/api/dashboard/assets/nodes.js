// How a node is named and shown, in the graph and in lists.

import { button } from "./address.js";
import { counted, el, keyed, short, svg } from "./dom.js";

/** @import { Edge, Graph, GraphNode, Kind } from "./types.js" */
/** @import { View } from "./address.js" */

const FIRST_ROWS = 50;
const MORE_ROWS = 250;

/** @type {Record<Kind, string>} */
const ICONS = {
  Repository:
    "M5 5.5v5M5 2a1.75 1.75 0 1 0 .01 0M5 10.5a1.75 1.75 0 1 0 .01 0M11.5 3.5a1.75 1.75 0 1 0 .01 0M11.5 7c0 2.5-6.5 1-6.5 3.5",
  FluxSource: "M8 2v8M4.5 6.5 8 10l3.5-3.5M3 13.5h10",
  BundleSet: "M2 2h5v5H2zM9 2h5v5H9zM2 9h5v5H2zM9 9h5v5H9z",
  Bundle: "M8 1.75 13.5 4.75v6.5L8 14.25l-5.5-3v-6.5zM2.5 4.75 8 7.75l5.5-3M8 7.75v6.5",
  Consumer: "M2 3h12v10H2zM5 6.25 7 8 5 9.75M8.75 10h2.5",
  Kustomization: "M8 2 14 5 8 8 2 5zM2 8l6 3 6-3M2 11l6 3 6-3",
  HelmRelease: "M8 3.5a4.5 4.5 0 1 0 .01 0M8 1v14M1.9 4.5l12.2 7M1.9 11.5l12.2-7",
};

/** @param {GraphNode} node */
export function isObject(node) {
  return node.kind !== "Repository" && node.kind !== "FluxSource";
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
export function fullName(node, withNamespace) {
  return withNamespace && isObject(node) ? `${node.namespace}/${node.name}` : nameOf(node);
}

/** @param {string} text A full name, or what is left of one. */
export function title(text) {
  const start = text.indexOf("/") + 1;
  return el("span", "name", start > 0 && el("span", "muted", text.slice(0, start)), text.slice(start));
}

/**
 * The state in a few words, so that colour is never the only sign of it.
 * @param {GraphNode} node
 * @param {Graph} graph
 */
export function gist(node, graph) {
  const cause = graph.byId.get(node.cause ?? "");
  if (cause && (node.state === "Waiting" || node.state === "Progressing")) {
    const name = cause.kind === "FluxSource" ? "its source" : cause.name === node.name && `its ${cause.kind}`;
    return `${node.reason === "Soaking" ? "Soaks in" : "Waits for"} ${name || nameOf(cause)}`;
  }
  if (node.reason === "DirectoriesSkipped") return "Ready · skips some";
  if (node.unfinished) return "Ready · not below";
  if (node.reason === "AgentPending") return "Waits for its agent";
  if (node.state === "Ready" && node.kind === "BundleSet") {
    return `Ready · ${counted(graph.members.get(node.id)?.length ?? 0, "member")}`;
  }
  if (node.state === "Ready") {
    return node.revision ? `Ready · ${short(node.revision).split("@sha256:").pop()}` : "Ready";
  }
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
  let isGoingDown = true;
  for (const node of chain) {
    isGoingDown &&= Boolean(node.unfinished);
    const cause = graph.byId.get((isGoingDown ? node.unfinished : node.explainedBy) ?? "");
    if (cause) chain.add(cause);
  }
  return [...chain];
}

/**
 * The end of an edge that has the other end as its cause. A Consumer waits for its target, and a Kustomization for
 * what it applies, against the edge's direction.
 * @param {Edge} edge
 * @param {Graph} graph
 */
export function waiterOn({ from, to, kind }, graph) {
  const [before, after] = [graph.byId.get(from), graph.byId.get(to)];
  if (kind !== "applies" && after?.cause === from) return after;
  return (kind === "applies" || kind === "target") && before?.cause === to ? before : undefined;
}

/**
 * A line of a list that leads to a node.
 * @param {GraphNode} node
 * @param {Graph} graph
 * @param {string} words What it says below the name.
 */
export function link(node, graph, words = gist(node, graph)) {
  // A source with a reason to give would otherwise go by no more than the end of its address.
  const what = isObject(node) ? node.kind : node.reason && node.name;
  const kind = what && el("span", "muted", `${what} · `);
  const text = el("span", "text", title(fullName(node, true)), el("span", "gist", kind, words));
  const row = keyed(node.id, button("row", { node: node.id }, icon(node), text));
  row.dataset.state = node.state;
  return row;
}

/**
 * The first of many links, and a button for more.
 * @param {GraphNode[]} nodes
 * @param {Graph} graph
 * @param {View} view
 */
export function links(nodes, graph, view) {
  const shown = nodes.slice(0, Math.max(FIRST_ROWS, Number(view.rows) || 0));
  const rest = (nodes.length - shown.length).toLocaleString("en");
  const more = button("more", { rows: String(shown.length + MORE_ROWS) }, `Show more (${rest} left)`);
  return el("div", "rows", ...shown.map((node) => link(node, graph)), shown.length < nodes.length && more);
}
