// Keeps the graph fresh. An event only says that it is time to read it again.

import { explain, get, Refusal, request, send, urlOf } from "./api.js";
import { PATIENCE_MS, pause, repeat } from "./repeat.js";

/** @import { Graph, GraphAnswer } from "./types.js" */

/**
 * @typedef {object} Listener
 * @property {(graph: Graph) => void} onGraph
 * @property {(refusal: Refusal) => void} onRefused This reader may not have that graph. `onError` follows.
 * @property {() => void} onLive
 * @property {(error: unknown) => void} onError
 */

/** Two of the server's keep-alives, and a little more. */
const SILENCE_MS = 35_000;
const PULSE_MS = 2_000;
const GRAPH_EVERY_MS = 10_000;
const MAX_BACKOFF_MS = 5_000;
const KINDS = ["bundleset", "bundle", "consumer", "kustomization", "helmrelease"];
const TYPES = KINDS.map((kind) => `dev.sheaf.${kind}.*`).join();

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
    const fail = (/** @type {unknown} */ error) => attempt.abort(error);
    takePulse(signal).catch(fail);
    try {
      const after = await readGraph(namespace, listener, signal);
      const response = await request(urlOf("v1/events", { after, type: TYPES }), signal);
      listener.onLive();
      failures = 0;
      const task = {
        read: () => readGraph(namespace, listener, signal).then(listener.onLive),
        everyMs: GRAPH_EVERY_MS,
        onLate: () => listener.onError(new Error("the server is slow to answer")),
        onError: fail,
      };
      await eachEvent(response, repeat(task, signal), () => fail(new Error("the event stream has gone silent")));
      throw new Error("the server ended the event stream");
    } catch (thrown) {
      // The first reason stands: what an aborted request throws says less.
      fail(thrown);
      const error = attempt.signal.reason;
      // The cursor is no longer known. That is no outage: the next read brings a new one.
      const isGone = error instanceof Refusal && error.code === "CursorExpired" && failures === 0;
      if (!stopped.aborted && !isGone) listener.onError(error);
      await pause(isGone ? 0 : Math.min(250 * 2 ** failures, MAX_BACKOFF_MS) * (0.5 + Math.random() / 2));
      failures += 1;
    }
  }
}

/**
 * @param {string} namespace
 * @param {Listener} listener
 * @param {AbortSignal} signal
 * @returns {Promise<string>} Its cursor.
 */
async function readGraph(namespace, listener, signal) {
  try {
    /** @type {GraphAnswer} */
    const graph = await get(urlOf("v1/graph", { namespace, layout: "true" }), signal);
    const byId = new Map(graph.nodes.map((node) => [node.id, node]));
    listener.onGraph({ ...graph, byId, members: Map.groupBy(graph.nodes, (node) => node.member?.set ?? "") });
    return graph.cursor;
  } catch (error) {
    if (error instanceof Refusal && !signal.aborted) listener.onRefused(error);
    throw error;
  }
}

/**
 * A hung server keeps its connections open, and looks like a quiet one until it is asked something. Any answer will do.
 * @param {AbortSignal} stopped
 */
async function takePulse(stopped) {
  for (;;) {
    await pause(PULSE_MS);
    await send(urlOf("healthz", {}), AbortSignal.any([stopped, AbortSignal.timeout(PATIENCE_MS)]));
  }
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
    const { done, value } = await reader
      .read()
      .catch(explain)
      .finally(() => clearTimeout(timer));
    if (done) return;
    const text = tail + value;
    if (text.includes("\ndata:")) onEvent();
    tail = text.slice(-"data:".length);
  }
}
