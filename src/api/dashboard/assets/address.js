// The view, which lives in the address and nowhere else. So Back works, and a link shows what its sender saw.

import { el } from "./dom.js";

/** @import { Child } from "./dom.js" */

/**
 * @typedef {object} View
 * @property {string} namespace
 * @property {string} search
 * @property {string} state Lists only the nodes in this state.
 * @property {string} rows How many nodes a long list shows.
 * @property {string} node The id of the one whose details are open. The rest is about those details.
 * @property {string} tab
 * @property {string} revision The start of its checksum. Without one, the tabs follow the served revision.
 * @property {string} entry Which of the times that the revision was served.
 * @property {string} from What a diff starts from, if not from the revision before.
 * @property {string} filter Lists only the paths that hold this text.
 * @property {string} pages How many pages of files are listed.
 * @property {string[]} open The files that were opened.
 * @property {string[]} closed The files that were closed, of those that a short diff opens by itself.
 */
/** @typedef {Partial<View>} Step A change of the view. */

/** Each open file costs a request. */
const MAX_FILES = 100;
const NO_DETAILS = { tab: "", revision: "", entry: "", from: "", filter: "", pages: "", open: [], closed: [] };

let onChange = () => {};

/** @returns {View} */
export function currentView() {
  const address = new URLSearchParams(location.hash.slice(1));
  const one = (/** @type {keyof View} */ name) => address.get(name) ?? "";
  const all = (/** @type {keyof View} */ name) => [...new Set(address.getAll(name))].slice(-MAX_FILES);
  return {
    namespace: one("namespace"),
    search: one("search"),
    state: one("state"),
    rows: one("rows"),
    node: one("node"),
    tab: one("tab"),
    revision: one("revision"),
    entry: one("entry"),
    from: one("from"),
    filter: one("filter"),
    pages: one("pages"),
    open: all("open"),
    closed: all("closed"),
  };
}

/**
 * @param {Step} step
 * @param {string} [field] The field that is being typed in. All of one word is one entry of the browser's history.
 */
export function go(step, field) {
  const before = currentView();
  const isOtherNode = step.node !== undefined && step.node !== before.node;
  const hash = hashOf({ ...before, ...(isOtherNode && NO_DETAILS), ...step });
  if (hash === hashOf(before)) return;
  history[field && history.state === field ? "replaceState" : "pushState"](field, "", hash);
  onChange();
}

/** @param {View} view */
function hashOf(view) {
  const pairs = Object.entries(view).flatMap(([name, values]) => [values].flat().map((value) => [name, value]));
  const address = new URLSearchParams(pairs.filter(([, value]) => value));
  return `#${address.toString().replaceAll("%2F", "/")}`;
}

/**
 * Makes a click on the element take a step. The step is an attribute and no listener, so `refill` keeps it current.
 * @template {HTMLElement} T
 * @param {T} element
 * @param {Step} step
 */
export function leading(element, step) {
  element.dataset.step = JSON.stringify(step);
  return element;
}

/**
 * @param {string} className
 * @param {Step} step
 * @param {Child[]} children
 */
export function button(className, step, ...children) {
  return leading(Object.assign(el("button", className, ...children), { type: "button" }), step);
}

/**
 * An option of a `select` with the class `steps`.
 * @param {string} text
 * @param {Step} step
 * @param {boolean} isChosen
 */
export function option(text, step, isChosen) {
  return new Option(text, JSON.stringify(step), isChosen, isChosen);
}

/** @param {() => void} listener Is called now, and after each change of the view. */
export function watchView(listener) {
  onChange = listener;
  window.addEventListener("hashchange", listener);
  document.addEventListener("click", (event) => {
    const step = event.target instanceof Element && event.target.closest("[data-step]")?.getAttribute("data-step");
    if (!step) return;
    event.preventDefault();
    go(JSON.parse(step));
  });
  document.addEventListener("change", ({ target }) => {
    if (target instanceof HTMLSelectElement && target.matches(".steps")) go(JSON.parse(target.value));
  });
  document.addEventListener("input", ({ target }) => {
    if (!(target instanceof HTMLInputElement)) return;
    if (target.name === "search") go({ search: target.value, node: "", rows: "" }, target.name);
    if (target.name === "filter") go({ filter: target.value, pages: "" }, target.name);
  });
  listener();
}
