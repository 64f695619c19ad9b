// Calls the API. On 401 it asks for a token, which is kept for this tab only and is never part of a URL.

import { byId } from "./dom.js";

/** @import { GraphNode } from "./types.js" */
/** @typedef {Record<string, string | null | undefined>} Query */

const KEY = "sheaf-token";
const TIMEOUT_MS = 120_000;
const forget = byId("forget", HTMLButtonElement);

/** @type {Promise<void> | null} */
let prompt = null;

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
 * @param {AbortSignal} [signal]
 */
export async function request(route, query, signal) {
  const url = new URL(route, document.baseURI);
  for (const [name, value] of Object.entries(query)) if (value) url.searchParams.set(name, value);
  for (;;) {
    const token = sessionStorage.getItem(KEY);
    forget.hidden = !token;
    const response = await fetch(url, {
      headers: token ? { Authorization: `Bearer ${token}` } : {},
      signal: signal ?? AbortSignal.timeout(TIMEOUT_MS),
      cache: "no-store",
    });
    if (response.ok) return response;
    const problem = await response.json().catch(() => null);
    const detail = String(problem?.detail ?? `the server answered ${response.status}`);
    if (response.status !== 401) throw new Refusal(problem?.code, detail);
    if (token === sessionStorage.getItem(KEY)) {
      prompt ??= askForToken(token ? detail : "");
      await prompt;
    }
  }
}

/**
 * @template T
 * @param {string} route
 * @param {Query} [query]
 * @returns {Promise<T>}
 */
export async function get(route, query = {}) {
  return (await request(route, query)).json();
}

/** @param {GraphNode} node Any but a source. */
export function routeOf({ kind, namespace, name }) {
  return `v1/namespaces/${encodeURIComponent(namespace)}/${kind.toLowerCase()}s/${encodeURIComponent(name)}`;
}

/** @param {string} refusal */
async function askForToken(refusal) {
  const [dialog, input] = [byId("sign-in", HTMLDialogElement), byId("token", HTMLInputElement)];
  byId("refusal", HTMLElement).textContent = refusal;
  do {
    dialog.showModal();
    await new Promise((resolve) => dialog.addEventListener("close", resolve, { once: true }));
  } while (!input.validity.valid);
  sessionStorage.setItem(KEY, input.value.trim());
  input.value = "";
  prompt = null;
}

forget.addEventListener("click", () => {
  sessionStorage.removeItem(KEY);
  location.reload();
});
