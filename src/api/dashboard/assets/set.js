// A BundleSet's patterns, the directories that it skips, and the members that it would remove.

import { get, routeOf } from "./api.js";
import { counted, el, facts } from "./dom.js";

/** @import { BundleSet, GraphNode, Removal, Skipped } from "./types.js" */

/** @param {GraphNode} node */
export async function setFacts(node) {
  /** @type {BundleSet} */
  const { spec, status = {} } = await get(routeOf(node));
  const list = facts({
    Patterns: el("code", "", spec.directories.join(", ")),
    Excluded: spec.exclude && el("code", "", spec.exclude.join(", ")),
    Directories: status.directories?.toLocaleString("en"),
    Polled: `every ${spec.interval}`,
  });
  const { removal, skipped, skippedCount = 0 } = status;
  return [list, removal && removalView(node, removal), skipped && skippedView(skipped, skippedCount)];
}

/**
 * @param {GraphNode} node
 * @param {Removal} removal
 */
function removalView({ namespace, name }, { id, count, of, members, held, approvedBy }) {
  const list = facts({
    Removes: `${count.toLocaleString("en")} of ${counted(of, "member")}`,
    "Among them": members.join(", "),
    "Approved by": approvedBy,
    "To approve": held && el("code", "", `sheaf approve bundleset/${name} -n ${namespace} --revision ${id}`),
  });
  return el("div", "removal", el("h3", "", held ? "Held removal" : "Removal"), list);
}

/**
 * @param {Skipped[]} skipped
 * @param {number} count
 */
function skippedView(skipped, count) {
  const cards = skipped.map(({ directory, message }) =>
    el("li", "card", el("div", "line", el("code", "", directory)), el("div", "message", message)),
  );
  const rest = count > skipped.length && el("p", "muted", `and ${(count - skipped.length).toLocaleString("en")} more`);
  return el("div", "skipped", el("h3", "", "Skipped directories"), el("ol", "cards", ...cards), rest);
}
