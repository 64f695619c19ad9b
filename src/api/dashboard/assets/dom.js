// Builds elements. A string only ever becomes a text node.

/** @typedef {Node | string | false | null | undefined} Child */

/**
 * @param {Element} parent
 * @param {Child[]} children
 */
export function fill(parent, ...children) {
  const kept = /** @type {(Node | string)[]} */ (children.filter(Boolean));
  parent.replaceChildren(...kept);
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} className
 * @param {Child[]} children
 */
export function el(tag, className, ...children) {
  const element = document.createElement(tag);
  element.className = className;
  fill(element, ...children);
  return element;
}

/**
 * @param {string} className
 * @param {() => void} onClick
 * @param {Child[]} children
 */
export function button(className, onClick, ...children) {
  const element = el("button", className, ...children);
  element.type = "button";
  element.addEventListener("click", onClick);
  return element;
}

/**
 * @param {string} tag
 * @param {Record<string, string>} attributes
 * @param {Element[]} children
 */
export function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

/**
 * @template {Element} T
 * @param {string} id
 * @param {new () => T} type
 */
export function byId(id, type) {
  const element = document.getElementById(id);
  if (!(element instanceof type)) throw new Error(`the page has no #${id}`);
  return element;
}

/**
 * Replaces the children, and gives the focus to the one that has the `data-key` of the one that had it.
 * @param {Element} parent
 * @param {Child[]} children
 */
export function refill(parent, ...children) {
  const key = parent.contains(document.activeElement) && document.activeElement?.getAttribute("data-key");
  fill(parent, ...children);
  const heir = key && parent.querySelector(`[data-key="${CSS.escape(key)}"]`);
  if (heir instanceof HTMLElement) heir.focus({ preventScroll: true });
}

/**
 * A description list of the facts that have a value.
 * @param {Record<string, Child>} named
 */
export function facts(named) {
  const rows = Object.entries(named).filter(([, value]) => value);
  return el("dl", "", ...rows.flatMap(([name, value]) => [el("dt", "", name), el("dd", "", value)]));
}

/** @param {unknown} error */
export function failure(error) {
  return el("p", "error", error instanceof Error ? error.message : String(error));
}

/**
 * Cuts each long run of hex digits to eight, as the commands do.
 * @param {string} text
 */
export function short(text) {
  return text.replace(/([0-9a-f]{8})[0-9a-f]{32,}/g, "$1");
}

/** @param {string | undefined} revision */
export function code(revision) {
  return revision && el("code", "", short(revision));
}

/**
 * @param {number} count
 * @param {string} noun
 */
export function counted(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

/** @param {number} bytes */
export function size(bytes) {
  const step = Math.min(3, Math.floor(Math.log2(Math.max(bytes, 1)) / 10));
  return `${(bytes / 1024 ** step).toFixed(step ? 1 : 0)} ${["B", "KiB", "MiB", "GiB"][step]}`;
}

/**
 * A time of day, which unlike an age stays true while the page is open.
 * @param {string} timestamp
 */
export function time(timestamp) {
  const element = el("time", "", new Date(timestamp).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" }));
  element.dateTime = timestamp;
  return element;
}
