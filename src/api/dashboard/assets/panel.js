// The details of the selected node.

import { button } from "./address.js";
import { readBundle, tabBar } from "./bundle.js";
import { readConsumer } from "./consumer.js";
import { Details } from "./details.js";
import { byId, el, keyed, refill, short } from "./dom.js";
import { readFlux } from "./flux.js";
import { causes, fullName, icon, isObject, link, links, title } from "./nodes.js";
import { byUrgency } from "./search.js";
import { membersView, readSet } from "./set.js";

/** @import { View } from "./address.js" */
/** @import { Read } from "./details.js" */
/** @import { EdgeKind, Graph, GraphNode, Kind } from "./types.js" */

const MAX_CAUSES = 50;
/** @type {Partial<Record<Kind, Read>>} */
const READS = {
  BundleSet: readSet,
  Bundle: readBundle,
  Consumer: readConsumer,
  Kustomization: readFlux,
  HelmRelease: readFlux,
};
/** Over the nodes that the selected one has edges from. @type {Partial<Record<EdgeKind, string>>} */
const BEFORE = {
  include: "Reads",
  bundleRef: "Reads",
  sourceRef: "Reads",
  directories: "Reads",
  dependsOn: "Depends on",
  target: "Driven by",
  applies: "Applied or checked by",
};
/** Over those that it has edges to. @type {Partial<Record<EdgeKind, string>>} */
const AFTER = {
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
  /** @type {Details | null} */
  #details = null;
  /** What the details are of. Nothing that was read for one subject is shown for another. */
  #subject = "";
  /** @type {{graph: Graph, view: View} | null} */
  #shown = null;
  /** The file that a link or another tab had open, until it has been brought into view. */
  #sought = "";

  /**
   * @param {Graph} graph
   * @param {View} view
   */
  show(graph, view) {
    if (!view.node) return this.clear();
    const [node, before] = [graph.byId.get(view.node), this.#shown];
    const read = node && node.state !== "Missing" && node.state !== "Unknown" && READS[node.kind];
    const subject = JSON.stringify([view.node, Boolean(read), view.tab]);
    const isNew = subject !== this.#subject;
    if (isNew) {
      this.#details?.stop();
      this.#details = read ? new Details(read, () => this.#draw()) : null;
      this.#sought = view.open.at(-1) ?? "";
    }
    if (node && (isNew || view !== before?.view)) this.#details?.follow(node, view);
    else this.#details?.refresh();
    [this.#subject, this.#shown, this.#element.hidden] = [subject, { graph, view }, false];
    this.#draw();
    if (view.node !== before?.view.node) this.#element.scrollTop = 0;
  }

  clear() {
    this.#details?.stop();
    [this.#details, this.#subject, this.#shown, this.#element.hidden] = [null, "", null, true];
    refill(this.#element);
  }

  focus() {
    this.#element.focus();
  }

  hasFocus() {
    return this.#element.contains(document.activeElement);
  }

  #draw() {
    if (!this.#shown) return;
    const [{ graph, view }, hadFocus] = [this.#shown, this.hasFocus()];
    const node = graph.byId.get(view.node);
    const hasTabs = node?.kind === "Bundle" && this.#details !== null;
    const body = keyed(this.#subject, el("div", "body", ...(this.#details?.draw(view, graph) ?? [])));
    if (hasTabs) body.role = "tabpanel";
    const parts = node
      ? [head(node, graph), hasTabs && tabBar(view), body, related(node, graph, view)]
      : [absent(view)];
    refill(this.#element, ...parts);
    if (hadFocus && !this.hasFocus()) this.#element.focus({ preventScroll: true });
    const sought = this.#sought && this.#element.querySelector(`.file[data-key="${CSS.escape(this.#sought)}"]`);
    if (!sought) return;
    sought.scrollIntoView({ block: "nearest" });
    this.#sought = "";
  }
}

function closer() {
  return Object.assign(button("close", { node: "" }, "×"), { ariaLabel: "Close", title: "Close (Esc)" });
}

/**
 * @param {GraphNode} node
 * @param {Graph} graph
 */
function head(node, graph) {
  const kind = el(
    "span",
    "gist",
    isObject(node) ? node.kind : node.name,
    node.member && ` for ${node.member.directory}`,
  );
  const state = ["Ready", "Progressing"].includes(node.state) ? node.state : `${node.state} · ${node.reason}`;
  const [, ...chain] = causes(node, graph);
  const root = chain.at(-1);
  const element = el(
    "div",
    "head",
    el("div", "title", icon(node), el("h2", "text", title(fullName(node, true)), kind), closer()),
    node.reason && el("p", "state", el("b", "", state), short(node.message)),
    root &&
      el("h3", "", node.unfinished ? "Not Ready below it" : node.state === "Ready" ? "Held back by" : "Waits for"),
    root && el("div", "chain", ...chain.slice(-MAX_CAUSES).map((cause) => link(cause, graph))),
    root && el("p", "root", el("b", "", "Root cause"), short(root.message)),
  );
  element.dataset.state = node.state;
  return element;
}

/**
 * For a link to something that the graph lacks. The details appear if it does.
 * @param {View} view
 */
function absent({ node, namespace }) {
  const isElsewhere = namespace && node.split("/")[1] !== namespace;
  const why = isElsewhere
    ? `It is not in the namespace ${namespace}, and nothing there names it.`
    : "It does not exist, it has been deleted, or you may not see it.";
  return el(
    "div",
    "absent",
    el("div", "title", el("h2", "text", el("span", "name", node)), closer()),
    el("p", "state", el("b", "", "Not found"), why),
    isElsewhere && button("", { namespace: "" }, "Look in all namespaces"),
  );
}

/**
 * @param {GraphNode} node
 * @param {Graph} graph
 * @param {View} view
 */
function related(node, graph, view) {
  const neighbours = [
    { heading: "Made by", id: node.member?.set },
    ...graph.edges.filter(({ to }) => to === node.id).map(({ kind, from }) => ({ heading: BEFORE[kind], id: from })),
    ...graph.edges.filter(({ from }) => from === node.id).map(({ kind, to }) => ({ heading: AFTER[kind], id: to })),
  ];
  const sections = [...Map.groupBy(neighbours, ({ heading }) => heading)].map(([heading, group]) => {
    const nodes = [...new Set(group.flatMap(({ id }) => graph.byId.get(id ?? "") ?? []))].sort(byUrgency);
    return (
      heading && nodes.length > 0 && keyed(heading, el("section", "", el("h3", "", heading), links(nodes, graph, view)))
    );
  });
  return el("div", "users", ...sections, membersView(node, graph, view));
}
