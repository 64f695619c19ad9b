// Draws the page from two things: the view, which is in the address, and the graph, which is from the server.

import { button, currentView, go, watchView } from "./address.js";
import { Canvas } from "./canvas.js";
import { showConnection, showOutage } from "./connection.js";
import { byId, el, failure, refill } from "./dom.js";
import { clearList, drawList } from "./list.js";
import { follow } from "./live.js";
import { Panel } from "./panel.js";
import { session } from "./token.js";

/** @import { View } from "./address.js" */
/** @import { Child } from "./dom.js" */
/** @import { Graph } from "./types.js" */

/** More elements than this make a browser slow. */
const MAX_NODES = 6000;

const [namespaces, search] = [byId("namespace", HTMLSelectElement), byId("search", HTMLInputElement)];
const [canvas, panel] = [new Canvas(), new Panel()];

/** @type {View} */
let view = currentView();
/** @type {{graph: Graph, at: Date} | null} */
let latest = null;
let following = new AbortController();

function onView() {
  const [before, hadFocus] = [view, panel.hasFocus()];
  view = currentView();
  drawHeader();
  if (view.namespace !== before.namespace) return restart();
  draw();
  if (view.node === before.node) return;
  if (view.node) {
    canvas.reveal(view.node);
    panel.focus();
  } else if (hadFocus) {
    canvas.focus(before.node);
  }
}

function drawHeader(known = [...namespaces.options].map((option) => option.value)) {
  const names = [...new Set(["", ...known, view.namespace])];
  refill(namespaces, ...names.map((name) => new Option(name || "All namespaces", name)));
  if (namespaces.value !== view.namespace) namespaces.value = view.namespace;
  if (search.value !== view.search) search.value = view.search;
  document.title = [view.node || view.namespace, "Sheaf"].filter(Boolean).join(" · ");
}

/** Takes all that the server has said off the page, but for the namespaces. */
function clear() {
  latest = null;
  canvas.clear();
  panel.clear();
  clearList();
}

function restart() {
  clear();
  showNotice("");
  connect();
}

/** A browser has few connections to each server, so a tab that is out of sight gives up its stream. */
function connect() {
  following.abort();
  following = new AbortController();
  showConnection("connecting", "Connecting");
  if (document.hidden) return;
  const onLive = () => showConnection("live", "Live");
  follow(view.namespace, { onGraph, onRefused: clear, onLive, onError }, following.signal);
}

/** @param {Graph} graph */
function onGraph(graph) {
  const [isFirst, { namespace }] = [latest === null, view];
  latest = { graph, at: new Date() };
  drawHeader(graph.namespaces);
  if (graph.nodes.length === 0) {
    showNotice(
      namespace ? `Nothing in ${namespace} yet` : "Nothing here yet",
      el("p", "", "Bundles and Consumers appear as you apply them."),
      el("pre", "", `sheaf apply -f manifests.yaml${namespace && ` -n ${namespace}`}`),
    );
  } else if (graph.nodes.length > MAX_NODES) {
    showNotice("Too many objects to draw", el("p", "", "Choose a namespace, or find an object by name or state."));
  } else {
    showNotice("");
    canvas.draw(graph);
  }
  draw();
  if (isFirst) {
    canvas.viewport.fit();
    canvas.reveal(view.node);
  }
}

/** @param {unknown} error */
function onError(error) {
  showOutage(error, latest?.at ?? null);
  if (latest) return;
  const wayOut = view.namespace && button("", { namespace: "", node: "" }, "Show all that you may see");
  showNotice("The graph cannot be read", failure(error), wayOut);
}

function draw() {
  if (!latest) return;
  const { graph } = latest;
  const matching = drawList(graph, view);
  panel.show(graph, view);
  canvas.emphasize(graph, graph.byId.get(view.node), (node) => matching.has(node));
}

/**
 * Takes the graph's place, unless the heading is empty.
 * @param {string} heading
 * @param {Child[]} body
 */
function showNotice(heading, ...body) {
  const notice = byId("notice", HTMLElement);
  refill(notice, el("h2", "", heading), ...body);
  notice.hidden = !heading;
  byId("tools", HTMLElement).hidden = Boolean(heading) || !latest;
  if (heading) canvas.clear();
}

/** @type {Record<string, () => void>} */
const KEYS = {
  "/": () => {
    search.focus();
    search.select();
  },
  "+": () => canvas.viewport.zoom(1.4),
  "=": () => canvas.viewport.zoom(1.4),
  "-": () => canvas.viewport.zoom(1 / 1.4),
  0: () => canvas.viewport.fit(),
  Escape: () => go({ node: "" }),
};

for (const [id, key] of Object.entries({ "zoom-in": "+", "zoom-out": "-", "zoom-fit": "0" })) {
  byId(id, HTMLElement).addEventListener("click", () => KEYS[key]?.());
}
document.addEventListener("keydown", (event) => {
  const isTyping = event.target instanceof Element && event.target.matches("input, select, dialog *");
  const action = KEYS[event.key];
  if (!action || isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  action();
});
search.addEventListener("keydown", (event) => {
  const first = document.querySelector("#list:not([hidden]) .row");
  if (event.key === "Enter" && first instanceof HTMLElement) first.click();
});
namespaces.addEventListener("change", () => go({ namespace: namespaces.value, node: "", rows: "" }));
document.addEventListener("visibilitychange", connect);
session.addEventListener("lost", () => {
  drawHeader([]);
  restart();
});
watchView(onView);
connect();
