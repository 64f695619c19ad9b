// Pans and zooms.

/** @import { Point } from "./types.js" */

const MARGIN = 36;
/** Below this scale a node's text cannot be read, so it is drawn as a block of its state's colour. */
const LEGIBLE = 0.42;

export class Viewport {
  #x = 0;
  #y = 0;
  #scale = 1;
  /** @type {Point} */
  #size = [1, 1];
  /** Until someone moves it, the view follows the size of the graph and of the window. */
  #isFitted = true;
  /** Where each pointer that is down was last. @type {Map<number, Point>} */
  #pointers = new Map();
  #canvas;
  #world;

  /**
   * @param {HTMLElement} canvas
   * @param {HTMLElement} world
   */
  constructor(canvas, world) {
    this.#canvas = canvas;
    this.#world = world;
    new ResizeObserver(() => this.resize(this.#size)).observe(canvas);
    canvas.addEventListener("wheel", (event) => this.#onWheel(event), { passive: false });
    canvas.addEventListener("pointerdown", (event) => {
      const isOnNode = event.target instanceof Element && event.target.closest("button");
      // A finger may drag from anywhere, since on a phone there is little room between the nodes.
      if (event.button !== 0 || (isOnNode && event.pointerType !== "touch")) return;
      if (!isOnNode) canvas.setPointerCapture(event.pointerId);
      this.#pointers.set(event.pointerId, [event.clientX, event.clientY]);
    });
    canvas.addEventListener("pointermove", (event) => this.#onDrag(event));
    canvas.addEventListener("pointerup", (event) => this.#pointers.delete(event.pointerId));
    canvas.addEventListener("pointercancel", (event) => this.#pointers.delete(event.pointerId));
  }

  /** @param {Point} size */
  resize(size) {
    this.#size = size;
    if (this.#isFitted) this.fit();
  }

  fit() {
    const [[width, height], { clientWidth, clientHeight }] = [this.#size, this.#canvas];
    const room = Math.min((clientWidth - 2 * MARGIN) / width, (clientHeight - 3 * MARGIN) / height);
    const scale = Math.max(0.01, Math.min(1.15, room));
    this.#move((clientWidth - width * scale) / 2, (clientHeight - height * scale) / 2 - MARGIN / 4, scale);
    this.#isFitted = true;
  }

  /**
   * @param {number} factor
   * @param {Point} [around] Stays where it is.
   */
  zoom(factor, around = [this.#canvas.clientWidth / 2, this.#canvas.clientHeight / 2]) {
    const scale = Math.max(0.01, Math.min(2, this.#scale * factor));
    const [[x, y], step] = [around, scale / this.#scale];
    this.#move(x - (x - this.#x) * step, y - (y - this.#y) * step, scale);
  }

  /**
   * Brings a node into view, large enough to read.
   * @param {Point} corner
   * @param {Point} size
   */
  reveal([x, y], [width, height]) {
    this.resize(this.#size);
    const { clientWidth, clientHeight } = this.#canvas;
    const [left, top] = [this.#x + x * this.#scale, this.#y + y * this.#scale];
    const isInside = left + width * this.#scale <= clientWidth && top + height * this.#scale <= clientHeight - MARGIN;
    if (this.#scale >= LEGIBLE && left >= 0 && top >= 0 && isInside) return;
    const scale = Math.max(this.#scale, 0.85);
    this.#move(clientWidth / 2 - (x + width / 2) * scale, clientHeight / 2 - (y + height / 2) * scale, scale);
  }

  /**
   * One pointer pans, and two zoom.
   * @param {PointerEvent} event
   */
  #onDrag({ pointerId, clientX, clientY }) {
    const last = this.#pointers.get(pointerId);
    if (!last) return;
    this.#pointers.set(pointerId, [clientX, clientY]);
    const [, other] = [...this.#pointers].find(([id]) => id !== pointerId) ?? [];
    if (!other) return this.#move(this.#x + clientX - last[0], this.#y + clientY - last[1], this.#scale);
    const reach = (/** @type {Point} */ [x, y]) => Math.max(1, Math.hypot(x - other[0], y - other[1]));
    const { left, top } = this.#canvas.getBoundingClientRect();
    this.zoom(reach([clientX, clientY]) / reach(last), [other[0] - left, other[1] - top]);
  }

  /** @param {WheelEvent} event */
  #onWheel(event) {
    event.preventDefault();
    const { left, top } = this.#canvas.getBoundingClientRect();
    const pixels = event.deltaY * (event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : 30);
    this.zoom(2 ** (-pixels / (event.ctrlKey ? 100 : 400)), [event.clientX - left, event.clientY - top]);
  }

  /**
   * @param {number} x
   * @param {number} y
   * @param {number} scale
   */
  #move(x, y, scale) {
    [this.#x, this.#y, this.#scale, this.#isFitted] = [x, y, scale, false];
    this.#world.style.transform = `translate(${Math.round(x)}px, ${Math.round(y)}px) scale(${scale})`;
    this.#world.classList.toggle("distant", scale < LEGIBLE);
    // In steps, since each change restyles every node.
    this.#world.style.setProperty("--pixel", `${1.25 ** Math.round(Math.log(1 / scale) / Math.log(1.25))}px`);
  }
}
