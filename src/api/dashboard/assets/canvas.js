// Draws the graph, and moves the focus through it.

import { leading } from "./address.js";
import { byId, el, fill } from "./dom.js";
import { drawEdges } from "./edges.js";
import { labels } from "./labels.js";
import { causes, fullName, gist, icon, title, waiterOn } from "./nodes.js";
import { Viewport } from "./viewport.js";

/** @import { Edge, Graph, GraphNode, Point } from "./types.js" */

/** @type {Record<string, Point>} */
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

/** More edges than this from the selected node would hide all else, so the nodes at their ends are marked instead. */
const MAX_FAN = 48;
const FRAME_TAIL = 4;
/** A longer label may need a second line. */
const ONE_LINE = 14;
/** A longer label could need a third line if it broke only between words. */
const TWO_LINES = 21;

export class Canvas {
  viewport = new Viewport(byId("canvas", HTMLElement), byId("world", HTMLElement));
  #layer = byId("nodes", HTMLElement);
  /** @type {Map<string, {element: HTMLButtonElement, drawn: string}>} */
  #nodes = new Map();
  /** @type {Map<string, Point>} */
  #corners = new Map();
  /** @type {[Edge, SVGElement][]} */
  #edges = [];
  #drawnEdges = "";
  /** @type {Point} */
  #nodeSize = [0, 0];
  /** The one node that Tab stops at. */
  #stop = "";

  constructor() {
    this.#layer.addEventListener("keydown", (event) => {
      const direction = ARROWS[event.key];
      if (!direction || event.altKey || event.metaKey) return;
      event.preventDefault();
      this.focus(this.#nearest(direction));
    });
  }

  /**
   * Elements are kept from one graph to the next, and with them the focus.
   * @param {Graph} graph
   */
  draw(graph) {
    const { layout } = graph;
    this.#nodeSize = layout.nodeSize;
    this.#corners = new Map(graph.nodes.map((node, index) => [node.id, layout.nodes[index] ?? [0, 0]]));
    for (const [id, { element }] of this.#nodes) {
      if (graph.byId.has(id)) continue;
      element.remove();
      this.#nodes.delete(id);
    }
    const namespaces = new Set(graph.nodes.map((node) => node.namespace).filter(Boolean));
    const names = graph.nodes.map((node) => fullName(node, namespaces.size > 1 && layout.frames.length === 0));
    const labelled = labels(names);
    for (const [index, node] of graph.nodes.entries()) this.#drawNode(node, graph, labelled[index] ?? "");
    const first = graph.nodes.find((node) => node.kind === "Bundle") ?? graph.nodes[0];
    this.#setStop(graph.byId.has(this.#stop) ? this.#stop : (first?.id ?? ""));

    const waits = graph.nodes.map((node) => node.state !== "Ready" && node.cause);
    const drawn = JSON.stringify([graph.edges, layout, waits]);
    if (drawn === this.#drawnEdges) return;
    this.#drawnEdges = drawn;
    this.#edges = drawEdges(graph, this.#corners);
    const wires = byId("wires", SVGSVGElement);
    wires.replaceChildren();
    // Those that matter go on top.
    for (const [, element] of this.#edges) wires[element.matches(".cycle, .wait") ? "append" : "prepend"](element);
    const frames = layout.frames.map(({ namespace, at, size }) => {
      // Where there is no room, the middle of the name gives way.
      const parts = [namespace.slice(0, -FRAME_TAIL), namespace.slice(-FRAME_TAIL)].map((part) => el("span", "", part));
      return place(el("div", "frame", el("div", "", ...parts)), at, size);
    });
    fill(byId("frames", HTMLElement), ...frames);
    this.viewport.resize(layout.size);
  }

  clear() {
    for (const layer of [this.#layer, byId("wires", SVGSVGElement), byId("frames", HTMLElement)]) fill(layer);
    this.#nodes.clear();
    this.#corners.clear();
    [this.#edges, this.#drawnEdges] = [[], ""];
  }

  /**
   * Sets off the selected node with its edges and its causes, and fades what a filter leaves out.
   * @param {Graph} graph
   * @param {GraphNode | undefined} selected
   * @param {(node: GraphNode) => boolean} matches
   */
  emphasize(graph, selected, matches) {
    const chain = new Set(selected ? causes(selected, graph).map((node) => node.id) : []);
    const fan = new Set(graph.edges.filter(({ from }) => from === selected?.id).map(({ to }) => to));
    const isWide = fan.size > MAX_FAN;
    for (const node of graph.nodes) {
      const element = this.#nodes.get(node.id)?.element;
      element?.classList.toggle("fed", isWide && fan.has(node.id));
      element?.classList.toggle("faded", node !== selected && !matches(node));
      element?.setAttribute("aria-current", String(node === selected));
    }
    for (const [edge, element] of this.#edges) {
      const { from, to } = edge;
      const isWayDown = chain.has(from) && chain.has(to) && graph.byId.get(from)?.unfinished === to;
      const isOnChain = isWayDown || chain.has(waiterOn(edge, graph)?.id ?? "");
      element.classList.toggle("near", isOnChain || (from === selected?.id && !isWide) || to === selected?.id);
    }
  }

  /** @param {string} id */
  reveal(id) {
    const corner = this.#corners.get(id);
    if (!corner) return;
    this.#setStop(id);
    this.viewport.reveal(corner, this.#nodeSize);
  }

  /** @param {string} id */
  focus(id) {
    this.reveal(id);
    this.#nodes.get(id)?.element.focus({ preventScroll: true });
  }

  /**
   * @param {GraphNode} node
   * @param {Graph} graph
   * @param {string} label
   */
  #drawNode(node, graph, label) {
    const entry = this.#nodes.get(node.id) ?? { element: this.#create(node), drawn: "" };
    this.#nodes.set(node.id, entry);
    const corner = this.#corners.get(node.id) ?? [0, 0];
    const words = gist(node, graph);
    const drawn = JSON.stringify([node.state, words, corner, label]);
    if (entry.drawn === drawn) return;
    entry.drawn = drawn;
    const element = place(entry.element, corner, this.#nodeSize);
    element.dataset.state = node.state;
    element.title = `${node.kind} ${[node.namespace, node.name].filter(Boolean).join("/")}: ${words}`;
    element.ariaLabel = element.title;
    const length = label.length > TWO_LINES ? "long full" : label.length > ONE_LINE ? "long" : "";
    fill(element, icon(node), el("span", `text ${length}`, title(label), el("span", "gist", words)));
  }

  /** @param {GraphNode} node */
  #create({ id, kind }) {
    const element = leading(el("button", "node"), { node: id });
    element.tabIndex = -1;
    Object.assign(element.dataset, { id, kind });
    element.addEventListener("focus", () => element.matches(":focus-visible") && this.reveal(id));
    return this.#layer.appendChild(element);
  }

  /** @param {string} id */
  #setStop(id) {
    this.#nodes.get(this.#stop)?.element.setAttribute("tabindex", "-1");
    this.#nodes.get(id)?.element.setAttribute("tabindex", "0");
    this.#stop = id;
  }

  /** @param {Point} direction */
  #nearest([dx, dy]) {
    const [x, y] = this.#corners.get(this.#stop) ?? [0, 0];
    let [best, least] = [this.#stop, Number.POSITIVE_INFINITY];
    for (const [id, [otherX, otherY]] of this.#corners) {
      const along = (otherX - x) * dx + (otherY - y) * dy;
      const cost = along + 2 * Math.abs((otherX - x) * dy + (otherY - y) * dx);
      if (along > 0 && cost < least) [best, least] = [id, cost];
    }
    return best;
  }
}

/**
 * @template {HTMLElement} T
 * @param {T} element
 * @param {Point} corner
 * @param {Point} size
 */
function place(element, [x, y], [width, height]) {
  Object.assign(element.style, { left: `${x}px`, top: `${y}px`, width: `${width}px`, height: `${height}px` });
  return element;
}
