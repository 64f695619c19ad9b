// Holds the graph and what is chosen in it, and draws the page from those.

import { Refusal } from "./api.js";
import { Canvas } from "./canvas.js";
import { byId, el, failure, fill } from "./dom.js";
import { drawCounts, drawList } from "./list.js";
import { follow } from "./live.js";
import { Panel } from "./panel.js";

/** @import { Graph, GraphNode } from "./types.js" */
/** @import { Child } from "./dom.js" */

/** More elements than this make a browser slow. */
const MAX_NODES = 6000;

const [namespaces, search] = [byId("namespace", HTMLSelectElement), byId("search", HTMLInputElement)];
const [canvas, panel] = [new Canvas(select), new Panel(select)];

/** @type {Graph | null} */
let graph = null;
/** The first two are also in the address, so that a view can be linked to. */
let [namespace, selected, state] = ["", "", ""];
let following = new AbortController();

function readAddress() {
  const address = new URLSearchParams(location.hash.slice(1));
  [namespace, selected] = [address.get("namespace") ?? "", address.get("node") ?? ""];
  restart();
}

function writeAddress() {
  const address = new URLSearchParams(Object.entries({ namespace, node: selected }).filter(([, value]) => value));
  history.replaceState(null, "", `#${address.toString().replaceAll("%2F", "/")}`);
}

function restart() {
  graph = null;
  drawNamespaces([...namespaces.options].map((option) => option.value));
  connect();
}

/** A browser has few connections to each server, so a tab that is out of sight gives up its stream. */
function connect() {
  following.abort();
  following = new AbortController();
  if (document.hidden) return;
  follow(namespace, { onGraph, onLive: () => showConnection("live", "Live", ""), onError }, following.signal);
}

/** @param {Graph} fresh */
function onGraph(fresh) {
  const [isFirst, isTooLarge] = [graph === null, fresh.nodes.length > MAX_NODES];
  graph = fresh;
  drawNamespaces(fresh.namespaces);
  if (fresh.nodes.length === 0) {
    showNotice(
      namespace ? `Nothing in ${namespace} yet` : "Nothing here yet",
      el("p", "", "Bundles and Consumers appear as you apply them."),
      el("pre", "", `sheaf apply -f manifests.yaml${namespace && ` -n ${namespace}`}`),
    );
  } else if (isTooLarge) {
    showNotice("Too many objects to draw", el("p", "", "Choose a namespace, or find an object by name or state."));
  } else {
    showNotice("");
    canvas.draw(fresh);
  }
  draw();
  if (isFirst) {
    canvas.viewport.fit();
    canvas.reveal(selected);
  }
}

/** @param {unknown} error */
function onError(error) {
  const isRefused = error instanceof Refusal && ["BadRequest", "Forbidden", "ForeignOrigin"].includes(error.code ?? "");
  showConnection("lost", isRefused ? "Refused" : "Reconnecting", error instanceof Error ? error.message : "");
  if (!graph) showNotice("The graph cannot be read", failure(error));
}

function draw() {
  if (!graph) return;
  const [node, text] = [graph.byId.get(selected), search.value.trim().toLowerCase()];
  const isNamed = (/** @type {GraphNode} */ { kind, namespace, name, member }) =>
    Boolean(member?.directory.toLowerCase().includes(text)) ||
    `${namespace}/${name}`.toLowerCase().includes(text) ||
    (text.includes("/") && `${kind}/${name}`.toLowerCase().startsWith(text));
  const matches = (/** @type {GraphNode} */ node) => (!state || node.state === state) && isNamed(node);
  drawCounts(graph, state, (chosen) => {
    state = chosen;
    showList();
  });
  byId("list", HTMLElement).hidden = !drawList(graph, state || text ? matches : null, select) || Boolean(node);
  panel.show(graph, node);
  canvas.emphasize(graph, node, matches);
}

function showList() {
  selected = "";
  writeAddress();
  draw();
}

/** @param {string} id */
function select(id) {
  const before = selected;
  selected = id;
  writeAddress();
  draw();
  if (!id) return canvas.focus(before);
  canvas.reveal(id);
  panel.focus();
}

/** @param {string[]} known */
function drawNamespaces(known) {
  const names = [...new Set(["", ...known, namespace])];
  if (names.join() !== [...namespaces.options].map((option) => option.value).join() || namespaces.length === 0) {
    fill(namespaces, ...names.map((name) => new Option(name || "All namespaces", name)));
  }
  namespaces.value = namespace;
}

/**
 * Takes the graph's place, unless the heading is empty.
 * @param {string} heading
 * @param {Child[]} body
 */
function showNotice(heading, ...body) {
  const notice = byId("notice", HTMLElement);
  fill(notice, el("h2", "", heading), ...body);
  notice.hidden = !heading;
  for (const id of ["world", "tools"]) byId(id, HTMLElement).hidden = Boolean(heading);
}

/**
 * @param {string} connection
 * @param {string} text
 * @param {string} detail
 */
function showConnection(connection, text, detail) {
  const element = byId("connection", HTMLElement);
  Object.assign(element, { textContent: text, title: detail }).dataset.connection = connection;
}

/** @type {Record<string, () => void>} */
const KEYS = {
  "/": () => search.focus(),
  "+": () => canvas.viewport.zoom(1.4),
  "=": () => canvas.viewport.zoom(1.4),
  "-": () => canvas.viewport.zoom(1 / 1.4),
  0: () => canvas.viewport.fit(),
  Escape: () => selected && select(""),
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
search.addEventListener("input", showList);
search.addEventListener("keydown", (event) => {
  const first = document.querySelector("#list:not([hidden]) .row");
  if (event.key === "Enter" && first instanceof HTMLElement) first.click();
});
namespaces.addEventListener("change", () => {
  [namespace, selected] = [namespaces.value, ""];
  writeAddress();
  restart();
});
document.addEventListener("visibilitychange", connect);
window.addEventListener("hashchange", readAddress);
readAddress();
