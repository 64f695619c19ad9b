// Says whether the page is live, and if not, why and since when.

import { Refusal } from "./api.js";
import { byId, el, messageOf, refill, time } from "./dom.js";

const [status, outage] = [byId("connection", HTMLElement), byId("outage", HTMLElement)];

/**
 * @param {"connecting" | "live" | "lost"} connection
 * @param {string} text
 */
export function showConnection(connection, text) {
  refill(status, text);
  document.body.dataset.connection = connection;
  outage.hidden = true;
}

/**
 * @param {unknown} error
 * @param {Date | null} readAt When the graph on screen was read, if there is one.
 */
export function showOutage(error, readAt) {
  showConnection("lost", error instanceof Refusal ? "Refused" : "Reconnecting");
  if (!readAt) return;
  const since = [" This is how things stood at ", time(readAt.toISOString()), "."];
  refill(outage, el("b", "", "Not live: "), `${messageOf(error)}.`, ...since);
  outage.hidden = false;
}
