// A BundleSet's patterns, its members, the directories that it skips, and the members that it would remove.

import { routeOf } from "./api.js";
import { counted, el, facts } from "./dom.js";
import { chips } from "./list.js";
import { links } from "./nodes.js";
import { byUrgency } from "./search.js";

/** @import { View } from "./address.js" */
/** @import { Read } from "./details.js" */
/** @import { BundleSet, Graph, GraphNode, Removal, Skipped } from "./types.js" */

/** @type {Read} */
export async function readSet(node, _, reader) {
  /** @type {BundleSet} */
  const { spec, status = {} } = await reader.get(routeOf(node));
  const { removal, skipped, skippedCount = 0 } = status;
  return () => [
    facts({
      Patterns: el("code", "", spec.directories.join(", ")),
      Excluded: spec.exclude && el("code", "", spec.exclude.join(", ")),
      Directories: status.directories?.toLocaleString("en"),
      Polled: `every ${spec.interval}`,
    }),
    removal && removalView(node, removal),
    skipped && skippedView(skipped, skippedCount),
  ];
}

/**
 * The most urgent come first. Each count leads to a list of its own, which can be searched.
 * @param {GraphNode} set
 * @param {Graph} graph
 * @param {View} view
 */
export function membersView(set, graph, view) {
  const members = graph.members.get(set.id)?.toSorted(byUrgency);
  if (!members) return null;
  const search = `set:${set.namespace}/${set.name} `;
  const counts = el("div", "chips", ...chips(members, "", (state) => ({ node: "", search, state, rows: "" })));
  return el("section", "members", el("h3", "", counted(members.length, "member")), counts, links(members, graph, view));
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
