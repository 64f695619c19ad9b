// Calls the API, and only ever with GET.

import { currentToken, replaceToken } from "./token.js";

/** @import { GraphNode } from "./types.js" */
/** @typedef {Record<string, string | null | undefined>} Query */

const TIMEOUT_MS = 120_000;

/** An answer that asking again would not change. Any other error is an outage. */
export class Refusal extends Error {
  /**
   * @param {string | undefined} code The server's word for the cause. A proxy's answer has none.
   * @param {string} detail
   */
  constructor(code, detail) {
    super(detail);
    this.code = code;
  }
}

/**
 * @param {string} route Relative, so that the page also works below a proxy's prefix.
 * @param {Query} query
 */
export function urlOf(route, query) {
  const url = new URL(route, document.baseURI);
  for (const [name, value] of Object.entries(query)) if (value) url.searchParams.set(name, value);
  return url;
}

/**
 * @param {URL} url
 * @param {AbortSignal} signal
 * @param {HeadersInit} [headers]
 */
export function send(url, signal, headers = {}) {
  return fetch(url, { headers, signal, cache: "no-store" }).catch(explain);
}

/**
 * Browsers word these failures for programmers.
 * @param {unknown} error
 * @returns {never}
 */
export function explain(error) {
  if (error instanceof TypeError) throw new Error("the server cannot be reached");
  if (error instanceof DOMException && error.name === "TimeoutError") throw new Error("the server does not answer");
  throw error;
}

/**
 * Returns once the headers have come. On 401 it waits for another token.
 * @param {URL} url
 * @param {AbortSignal} stopped
 * @param {number} [timeoutMs] Covers the body too, but not the wait for a token.
 */
export async function request(url, stopped, timeoutMs) {
  for (;;) {
    const token = await currentToken();
    const signal = timeoutMs ? AbortSignal.any([stopped, AbortSignal.timeout(timeoutMs)]) : stopped;
    const response = await send(url, signal, token ? { Authorization: `Bearer ${token}` } : {});
    if (response.ok) return response;
    const { status } = response;
    const problem = await response.json().catch(() => null);
    const detail = String(problem?.detail ?? `the server answered ${status}`);
    if (status >= 500 || status === 408 || status === 429) throw new Error(detail);
    if (status !== 401) throw new Refusal(problem?.code, detail);
    replaceToken(token, detail);
  }
}

/**
 * @template T
 * @param {URL} url
 * @param {AbortSignal} stopped
 * @returns {Promise<T>}
 */
export async function get(url, stopped) {
  const answer = await (await request(url, stopped, TIMEOUT_MS)).json().catch(explain);
  stopped.throwIfAborted();
  return answer;
}

/** @param {GraphNode} node Any but a source. */
export function routeOf({ kind, namespace, name }) {
  return `v1/namespaces/${encodeURIComponent(namespace)}/${kind.toLowerCase()}s/${encodeURIComponent(name)}`;
}
