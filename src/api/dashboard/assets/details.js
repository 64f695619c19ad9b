// Keeps the details of one object fresh, or says that they are not.

import { get, Refusal, urlOf } from "./api.js";
import { el, failure, messageOf } from "./dom.js";
import { repeat } from "./repeat.js";

/** @import { View } from "./address.js" */
/** @import { Query } from "./api.js" */
/** @import { Child } from "./dom.js" */
/** @import { Graph, GraphNode } from "./types.js" */

/** @typedef {(view: View, graph: Graph) => Child[]} Draw Draws what was read. The view may have moved on since. */
/** @typedef {(node: GraphNode, view: View, reader: Reader) => Promise<Draw>} Read */

const EVERY_MS = 3_000;

/** Makes the requests of one read. */
export class Reader {
  /** The answers that cannot change, for the next read. @type {Map<string, unknown>} */
  fixed = new Map();
  #earlier;
  #stopped;

  /**
   * @param {Map<string, unknown>} earlier
   * @param {AbortSignal} stopped
   */
  constructor(earlier, stopped) {
    this.#earlier = earlier;
    this.#stopped = stopped;
  }

  /**
   * @template T
   * @param {string} route
   * @returns {Promise<T>}
   */
  get(route) {
    return get(urlOf(route, {}), this.#stopped);
  }

  /**
   * For what is in a revision, which is asked for only once.
   * @template T
   * @param {string} route
   * @param {Query} query
   * @returns {Promise<T>}
   */
  async getFixed(route, query) {
    const url = urlOf(route, query);
    const answer = this.#earlier.get(url.href) ?? (await get(url, this.#stopped));
    this.fixed.set(url.href, answer);
    return /** @type {T} */ (answer);
  }
}

export class Details {
  /** @type {Draw | null} */
  #draw = null;
  /** Why what is drawn may be old. */
  #doubt = "";
  /** @type {Map<string, unknown>} */
  #fixed = new Map();
  #reading = new AbortController();
  #wake = () => {};
  #read;
  #onChange;

  /**
   * @param {Read} read
   * @param {() => void} onChange
   */
  constructor(read, onChange) {
    this.#read = read;
    this.#onChange = onChange;
  }

  /**
   * Reads for this view from now on. What was read for the last one stays until then.
   * @param {GraphNode} node
   * @param {View} view
   */
  follow(node, view) {
    this.stop();
    this.#reading = new AbortController();
    const { signal } = this.#reading;
    const read = async () => {
      if (document.hidden) return;
      const reader = new Reader(this.#fixed, signal);
      const draw = await this.#read(node, view, reader);
      signal.throwIfAborted();
      this.#fixed = reader.fixed;
      this.#show(draw, "");
    };
    const onLate = () => this.#show(this.#draw, "the server is slow to answer");
    const onError = (/** @type {unknown} */ error) =>
      error instanceof Refusal ? this.#show(() => [failure(error)], "") : this.#show(this.#draw, messageOf(error));
    this.#wake = repeat({ read, everyMs: EVERY_MS, onLate, onError }, signal);
    this.#wake();
  }

  refresh() {
    this.#wake();
  }

  stop() {
    this.#reading.abort();
  }

  /** @type {Draw} */
  draw(view, graph) {
    const lead = this.#draw ? "These details may be old" : "These details are not here yet";
    const doubt = this.#doubt && el("p", "note doubt", `${lead}: ${this.#doubt}. The page keeps trying.`);
    return [doubt, ...(this.#draw?.(view, graph) ?? [!doubt && el("p", "muted", "Loading…")])];
  }

  /**
   * @param {Draw | null} draw
   * @param {string} doubt
   */
  #show(draw, doubt) {
    [this.#draw, this.#doubt] = [draw, doubt];
    this.#onChange();
  }
}
