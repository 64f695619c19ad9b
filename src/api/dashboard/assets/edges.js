// Draws the edges.

import { svg } from "./dom.js";
import { waiterOn } from "./nodes.js";

/** @import { Edge, Graph, Point } from "./types.js" */

const ARROW = 7;

/**
 * @param {Graph} graph
 * @param {Map<string, Point>} corners
 * @returns {[Edge, SVGElement][]}
 */
export function drawEdges(graph, corners) {
  const { nodeSize, edges: routes, frames } = graph.layout;
  return graph.edges.map((edge, index) => {
    const [between, waiter] = [routes[index] ?? [], waiterOn(edge, graph)];
    const [from, to] = [corners.get(edge.from) ?? point(0, 0), corners.get(edge.to) ?? point(0, 0)];
    const { line, tip, heading } = edge.from === edge.to ? loop(to, nodeSize) : curve(from, between, to, nodeSize);
    const isWait = waiter && waiter.state !== "Ready";
    const classes = [
      edge.kind === "dependsOn" && "order",
      (edge.kind === "applies" || edge.kind === "target") && "acts",
      edge.cycle ? "cycle" : isWait && "wait",
      frames.length > 0 && between.length === 0 && "far",
    ];
    const head = `M${tip}l${-heading * ARROW},-3.5v7z`;
    const group = svg("g", { class: classes.filter(Boolean).join(" ") }, svg("path", { d: line }));
    group.append(svg("path", { class: "head", d: head }));
    return [edge, group];
  });
}

/**
 * Leaves and arrives on the sides that face each other. An edge that runs backwards keeps off the middle.
 * @param {Point} from
 * @param {Point[]} between
 * @param {Point} to
 * @param {Point} size
 */
function curve(from, between, to, [width, height]) {
  const heading = to[0] >= from[0] ? 1 : -1;
  const y = height / 2 + (heading > 0 ? 0 : 14);
  /** @type {Point} */
  const tip = [to[0] + (heading > 0 ? 0 : width), to[1] + y];
  /** @type {Point} */
  let at = [from[0] + (heading > 0 ? width : 0), from[1] + y];
  // Every other point is the middle of a layer, which the edge must cross level so as to miss its nodes.
  const levels = between.filter((_, index) => index % 2 === 1);
  /** @type {Point[]} */
  const stops = levels.flatMap(([x, level]) => [-1, 1].map((side) => point(x + (side * heading * width) / 2, level)));
  let line = `M${at}`;
  for (const next of [...stops, point(tip[0] - heading * ARROW, tip[1])]) {
    const reach = heading * Math.max(Math.abs(next[0] - at[0]) / 2, 20);
    line += `C${at[0] + reach},${at[1]} ${next[0] - reach},${next[1]} ${next}`;
    at = next;
  }
  return { line, tip, heading };
}

/**
 * @param {Point} corner
 * @param {Point} size
 */
function loop([x, y], [width, height]) {
  const line = `M${x + width},${y + 12}c36,-6 36,${height - 24} ${ARROW},${height - 24}`;
  return { line, tip: point(x + width, y + height - 12), heading: -1 };
}

/**
 * @param {number} x
 * @param {number} y
 * @returns {Point}
 */
function point(x, y) {
  return [x, y];
}
