// The details of the selected node.

import { get, routeOf } from "./api.js";
import { bundleTabs } from "./bundle.js";
import { consumerFacts } from "./consumer.js";
import { button, byId, code, el, facts, failure, fill, refill, short } from "./dom.js";
import { byUrgency } from "./list.js";
import { causes, icon, isObject, link, title } from "./nodes.js";
import { setFacts } from "./set.js";

/** @import { Edge, FluxObject, Graph, GraphNode } from "./types.js" */

const MAX_LINKS = 50;
/** Over the nodes that the selected one has edges to. @type {Record<Edge["kind"], string>} */
const HEADINGS = {
  member: "Members",
  target: "Drives",
  applies: "Applies or checks",
  include: "Used by",
  bundleRef: "Used by",
  sourceRef: "Used by",
  directories: "Used by",
  dependsOn: "Needed by",
};

export class Panel {
  #element = byId("panel", HTMLElement);
  #head = el("div", "head");
  #body = el("div", "body");
  #users = el("div", "users");
  #id = "";
  #drawn = "";
  /** Loads the body again, after its node has changed. @type {(node: GraphNode) => void} */
  #reload = () => {};
  #onSelect;

  /** @param {(id: string) => void} onSelect Closes the panel when it is given "". */
  constructor(onSelect) {
    this.#onSelect = onSelect;
    fill(this.#element, this.#head, this.#body, this.#users);
  }

  /**
   * @param {Graph} graph
   * @param {GraphNode | undefined} node
   */
  show(graph, node) {
    this.#element.hidden = !node;
    const exists = node && isObject(node) && node.state !== "Missing" && node.state !== "Unknown";
    const id = node ? `${exists} ${node.id}` : "";
    if (id !== this.#id) {
      [this.#id, this.#drawn, this.#element.scrollTop] = [id, "", 0];
      const body = el("div", "");
      fill(this.#body, body);
      this.#reload = exists ? loader(node, body) : () => {};
    }
    if (!node) return;
    this.#drawHead(graph, node);
    const edges = graph.edges.filter((edge) => edge.from === node.id);
    const sections = [...new Set(Object.values(HEADINGS))].flatMap((heading) => {
      const users =
        heading === HEADINGS.member
          ? graph.nodes.filter(({ member }) => member?.set === node.id).sort(byUrgency)
          : edges.flatMap((edge) => (HEADINGS[edge.kind] === heading && graph.byId.get(edge.to)) || []);
      return [
        users.length > 0 && el("h3", "", heading),
        ...users.slice(0, MAX_LINKS).map((user) => link(user, graph, this.#onSelect)),
        users.length > MAX_LINKS && el("p", "muted", `and ${users.length - MAX_LINKS} more`),
      ];
    });
    const set = graph.byId.get(node.member?.set ?? "");
    const origin = set ? [el("h3", "", "Made by"), link(set, graph, this.#onSelect)] : [];
    refill(this.#users, ...origin, ...sections);
    // What a set skips, or a Consumer is approved for, can change while its node stays the same.
    const drawn = JSON.stringify([node, ["BundleSet", "Consumer"].includes(node.kind) && graph.cursor]);
    if (drawn !== this.#drawn) this.#reload(node);
    this.#drawn = drawn;
  }

  focus() {
    this.#element.focus();
  }

  /**
   * @param {Graph} graph
   * @param {GraphNode} node
   */
  #drawHead(graph, node) {
    const close = button("close", () => this.#onSelect(""), "×");
    Object.assign(close, { ariaLabel: "Close", title: "Close (Esc)" });
    close.dataset.key = "close";
    const kind = el(
      "span",
      "gist",
      isObject(node) ? node.kind : node.name,
      node.member && ` for ${node.member.directory}`,
    );
    const state = ["Ready", "Progressing"].includes(node.state) ? node.state : `${node.state} · ${node.reason}`;
    const [, ...chain] = causes(node, graph);
    const root = chain.at(-1);
    this.#head.dataset.state = node.state;
    refill(
      this.#head,
      el("div", "title", icon(node), el("h2", "text", title(node, true), kind), close),
      node.reason && el("p", "state", el("b", "", state), short(node.message)),
      root &&
        el("h3", "", node.unfinished ? "Not Ready below it" : node.state === "Ready" ? "Held back by" : "Waits for"),
      root && el("div", "chain", ...chain.slice(-MAX_LINKS).map((cause) => link(cause, graph, this.#onSelect))),
      root && el("p", "root", el("b", "", "Root cause"), short(root.message)),
    );
  }
}

/**
 * @param {GraphNode} node
 * @param {HTMLElement} body
 * @returns {(node: GraphNode) => void} Loads the body.
 */
function loader({ kind }, body) {
  if (kind === "Bundle") return bundleTabs(body);
  const describe = kind === "BundleSet" ? setFacts : kind === "Consumer" ? consumerFacts : fluxFacts;
  let turn = 0;
  return async (node) => {
    const mine = ++turn;
    const parts = await describe(node).catch((error) => [failure(error)]);
    if (mine === turn) fill(body, ...parts);
  };
}

/** @param {GraphNode} node */
async function fluxFacts(node) {
  /** @type {FluxObject} */
  const { spec, status } = await get(routeOf(node));
  const list = facts({
    Source: spec.source && `${spec.source.kind} ${spec.source.namespace}/${spec.source.name}`,
    Offered: code(status.sourceRevision),
    Applied: code(status.lastAppliedRevision),
    Release: Boolean(status.release) && String(status.release),
  });
  return [list];
}
