// Keeps the graph fresh. An event only says that it is time to read it again.

import { get, Refusal, request } from "./api.js";

/** @import { Graph, GraphAnswer } from "./types.js" */

/**
 * @typedef {object} Listener
 * @property {(graph: Graph) => void} onGraph
 * @property {() => void} onLive
 * @property {(error: unknown) => void} onError
 */

/** Three of the server's keep-alives. */
const SILENCE_MS = 45_000;
const MAX_BACKOFF_MS = 5_000;
const KINDS = ["bundleset", "bundle", "consumer", "kustomization", "helmrelease"];
const TYPES = KINDS.map((kind) => `dev.sheaf.${kind}.*`).join();

/** @param {number} ms */
const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/**
 * Reads the graph, follows events from its cursor, and starts again when anything breaks.
 * @param {string} namespace
 * @param {Listener} listener
 * @param {AbortSignal} stopped
 */
export async function follow(namespace, listener, stopped) {
  let failures = 0;
  while (!stopped.aborted) {
    const attempt = new AbortController();
    const signal = AbortSignal.any([stopped, attempt.signal]);
    const read = async () => {
      /** @type {GraphAnswer} */
      const graph = await get("v1/graph", { namespace, layout: "true" });
      signal.throwIfAborted();
      listener.onGraph({ ...graph, byId: new Map(graph.nodes.map((node) => [node.id, node])) });
      return graph.cursor;
    };
    try {
      const query = { after: await read(), type: TYPES };
      const response = await request("v1/events", query, signal);
      listener.onLive();
      failures = 0;
      await eachEvent(
        response,
        coalesced(read, (error) => attempt.abort(error)),
        () => attempt.abort(new Error("the server has gone silent")),
      );
      throw new Error("the server ended the event stream");
    } catch (error) {
      attempt.abort();
      // The cursor is no longer known. That is no outage: the next read brings a new one.
      const isGone = error instanceof Refusal && error.code === "CursorExpired" && failures === 0;
      if (!stopped.aborted && !isGone) listener.onError(error);
      await pause(isGone ? 0 : Math.min(250 * 2 ** failures, MAX_BACKOFF_MS) * (0.5 + Math.random() / 2));
      failures += 1;
    }
  }
}

/**
 * Runs one `work` at a time, once more if it was asked for meanwhile, and rests longer after a slow one.
 * @param {() => Promise<unknown>} work
 * @param {(error: unknown) => void} onError
 */
function coalesced(work, onError) {
  let [isRunning, isWanted] = [false, false];
  const run = async () => {
    isRunning = true;
    while (isWanted) {
      isWanted = false;
      const started = performance.now();
      await work();
      await pause(Math.min(150 + 2 * (performance.now() - started), MAX_BACKOFF_MS));
    }
    isRunning = false;
  };
  return () => {
    isWanted = true;
    if (!isRunning) run().catch(onError);
  };
}

/**
 * EventSource cannot send a token, so the stream is read here.
 * @param {Response} response
 * @param {() => void} onEvent
 * @param {() => void} onSilence
 */
async function eachEvent(response, onEvent, onSilence) {
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  let tail = "\n";
  while (reader) {
    const timer = setTimeout(onSilence, SILENCE_MS);
    const { done, value } = await reader.read().finally(() => clearTimeout(timer));
    if (done) return;
    const text = tail + value;
    if (text.includes("\ndata:")) onEvent();
    tail = text.slice(-"data:".length);
  }
}
