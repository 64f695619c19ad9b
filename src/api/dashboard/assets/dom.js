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
 * Makes the children equal to the given ones, and changes no more than it must. What stays keeps its focus, its scroll
 * position and its selected text. Elements are matched by `data-key`, or else by their tag and class.
 * @param {Element} parent
 * @param {Child[]} children
 */
export function refill(parent, ...children) {
  const focused = document.activeElement;
  adopt(parent, el("div", "", ...children));
  // An element that changes its place loses the focus.
  if (focused instanceof HTMLElement && focused !== document.activeElement) focused.focus({ preventScroll: true });
}

/**
 * @param {Element} parent
 * @param {Element} model
 */
function adopt(parent, model) {
  const keyOf = (/** @type {Node} */ node) =>
    node instanceof Element ? `${node.tagName} ${node.getAttribute("data-key") ?? node.getAttribute("class")}` : "";
  const spare = Map.groupBy([...parent.childNodes].reverse(), keyOf);
  const children = [...model.childNodes].map((fresh) => {
    const old = spare.get(keyOf(fresh))?.pop();
    if (old) update(old, fresh);
    return old ?? fresh;
  });
  for (const unused of [...spare.values()].flat()) unused.remove();
  let next = parent.firstChild;
  for (const child of children) {
    if (child === next) next = child.nextSibling;
    else parent.insertBefore(child, next);
  }
}

/**
 * @param {Node} old
 * @param {Node} fresh
 */
function update(old, fresh) {
  if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
  if (!(old instanceof Element && fresh instanceof Element)) return;
  const value = isField(fresh) ? fresh.value : "";
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  adopt(old, fresh);
  if (isField(old) && old.value !== value) old.value = value;
}

/** @param {Element} element */
function isField(element) {
  return element instanceof HTMLInputElement || element instanceof HTMLSelectElement;
}

/**
 * @template {HTMLElement} T
 * @param {string} key
 * @param {T} element
 */
export function keyed(key, element) {
  element.dataset.key = key;
  return element;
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
export function messageOf(error) {
  return error instanceof Error ? error.message : String(error);
}

/** @param {unknown} error */
export function failure(error) {
  return el("p", "error", messageOf(error));
}

/**
 * Cuts each long run of hex digits to eight, as the commands do.
 * @param {string} text
 */
export function short(text) {
  return text.replace(/([0-9a-f]{8})[0-9a-f]{32,}/g, "$1");
}

/**
 * The start of a revision's checksum, by which commands and the address name it.
 * @param {string} revision
 * @param {number} digits
 */
export function checksum(revision, digits = 8) {
  return (revision.split("@sha256:").pop() ?? "").slice(0, digits);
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
