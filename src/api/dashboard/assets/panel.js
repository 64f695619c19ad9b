// The details of the selected node.

import { get, routeOf } from "./api.js";
import { bundleTabs } from "./bundle.js";
import { button, byId, el, facts, failure, fill, refill, short, time } from "./dom.js";
import { causes, icon, isObject, link, title } from "./nodes.js";

/** @import { Consumer, Graph, GraphNode } from "./types.js" */

const MAX_LINKS = 50;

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
      this.#reload = !exists ? () => {} : node.kind === "Bundle" ? bundleTabs(body) : consumerFacts(body);
    }
    if (!node) return;
    this.#drawHead(graph, node);
    const users = graph.edges.flatMap((edge) => (edge.from === node.id && graph.byId.get(edge.to)) || []);
    refill(
      this.#users,
      users.length > 0 && el("h3", "", node.kind === "Consumer" ? "Needed by" : "Used by"),
      ...users.slice(0, MAX_LINKS).map((user) => link(user, graph, this.#onSelect)),
      users.length > MAX_LINKS && el("p", "muted", `and ${users.length - MAX_LINKS} more`),
    );
    const drawn = JSON.stringify(node);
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
    const kind = el("span", "gist", isObject(node) ? node.kind : node.name);
    const state = ["Ready", "Progressing"].includes(node.state) ? node.state : `${node.state} · ${node.reason}`;
    const [, ...chain] = causes(node, graph);
    const root = chain.at(-1);
    this.#head.dataset.state = node.state;
    refill(
      this.#head,
      el("div", "title", icon(node), el("h2", "text", title(node, true), kind), close),
      node.reason && el("p", "state", el("b", "", state), short(node.message)),
      root && el("h3", "", node.state === "Ready" ? "Held back by" : "Waits for"),
      root && el("div", "chain", ...chain.slice(-MAX_LINKS).map((cause) => link(cause, graph, this.#onSelect))),
      root && el("p", "root", el("b", "", "Root cause"), short(root.message)),
    );
  }
}

/** @param {HTMLElement} body */
function consumerFacts(body) {
  let turn = 0;
  return async (/** @type {GraphNode} */ node) => {
    const mine = ++turn;
    try {
      /** @type {Consumer} */
      const { spec, status = {} } = await get(routeOf(node));
      const { directory, command } = spec.target;
      const list = facts({
        Target: directory ? `directory ${directory.path}` : command ? `command ${command.name}` : "kubernetes",
        Path: spec.path && el("code", "", spec.path),
        Agent: spec.agent,
        Applied: node.revision && el("code", "", short(node.revision)),
        "Last run": status.lastRunAt && time(status.lastRunAt),
        Failures: Boolean(status.failures) && String(status.failures),
      });
      const output = status.output ? [el("h3", "", "Output"), el("pre", "output", status.output)] : [];
      if (mine === turn) fill(body, list, ...output);
    } catch (error) {
      if (mine === turn) fill(body, failure(error));
    }
  };
}
