// A Consumer as a stage: the revision that is next, what holds it, and how far the other stages are.

import { button } from "./address.js";
import { checksum, code, el, facts, short, time } from "./dom.js";
import { link } from "./nodes.js";
import { NAMING_DIGITS } from "./revisions.js";

/** @import { Approval, ConsumerSpec, ConsumerStatus, Graph, GraphNode, TimeWindow } from "./types.js" */

const MAX_STAGES = 20;

/** @param {Approval} approval */
export function consent({ by, reason, overrides }) {
  return `${overrides ? "overridden" : "approved"} by ${by}${reason ? `: ${reason}` : ""}`;
}

/**
 * @param {GraphNode} node
 * @param {Graph} graph
 * @param {ConsumerStatus} status
 */
export function nextView(node, graph, { approvals }) {
  const { next, name, namespace } = node;
  if (!next && !approvals) return null;
  const [bundle, revision] = [bundleOf(node, graph), checksum(next?.revision ?? "", NAMING_DIGITS)];
  const from = checksum(node.revision ?? "", NAMING_DIGITS);
  const step = { node: bundle, tab: from ? "Diff" : "Files", revision, from };
  const command = `sheaf approve consumer/${name} -n ${namespace} --revision ${revision}`;
  const list = facts({
    Next: code(next?.revision),
    "Held by": next?.reason,
    Until: next?.until && time(next.until),
    Review: next && bundle && button("link", step, from ? "What it would change" : "Its files"),
    "To approve": next?.reason === "AwaitingApproval" && el("code", "command", command),
    Approved: approvals?.map((approval) => `${short(approval.revision)} ${consent(approval)}`).join("; "),
  });
  return el("section", "next", el("h3", "", "Next revision"), list);
}

/**
 * Nothing, unless the Consumer has a condition that makes it a stage.
 * @param {GraphNode} node
 * @param {Graph} graph
 * @param {ConsumerSpec} spec
 */
export function stageView(node, graph, { dependsOn = [], approval, windows = [], dwell }) {
  const conditions = [
    ...dependsOn.filter(({ soak }) => soak).map(({ name, soak }) => `${name} has run it for ${soak}`),
    ...(approval === "Manual" ? ["someone approves it"] : []),
    ...(windows.length > 0 ? [`a window is open: ${windows.map(hours).join("; ")}`] : []),
    ...(dwell ? [`this stage has kept its last one for ${dwell}`] : []),
  ];
  if (conditions.length === 0) return null;
  const stages = stagesBeside(node, graph);
  const rows = stages.slice(0, MAX_STAGES).map((stage) => {
    const row = link(stage, graph, progress(stage));
    row.ariaCurrent = String(stage === node);
    return row;
  });
  return el(
    "section",
    "stage",
    el("h3", "", "A new revision waits until"),
    el("ul", "conditions", ...conditions.map((condition) => el("li", "", condition))),
    stages.length > 1 && el("div", "stages", el("h3", "", "Stages"), ...rows),
    stages.length > MAX_STAGES && el("p", "muted", `and ${stages.length - MAX_STAGES} more`),
  );
}

/** @param {TimeWindow} window */
function hours({ days, from, to, timeZone }) {
  return `${days?.join(", ") ?? "daily"} ${from}–${to} ${timeZone ?? "UTC"}`;
}

/** @param {GraphNode} stage */
function progress({ revision, next, state }) {
  const runs = revision ? `runs ${checksum(revision)}` : "has run nothing";
  return `${runs} · ${next ? `next ${checksum(next.revision)}, ${next.reason}` : state}`;
}

/**
 * @param {GraphNode} node
 * @param {Graph} graph
 */
function bundleOf({ id }, graph) {
  return graph.edges.find(({ kind, to }) => kind === "bundleRef" && to === id)?.from;
}

/**
 * The Consumers of the same Bundle that a revision passes before and after this one, in that order.
 * @param {GraphNode} node
 * @param {Graph} graph
 */
function stagesBeside(node, graph) {
  const bundle = bundleOf(node, graph);
  const peers = new Set(
    graph.edges.filter(({ kind, from }) => kind === "bundleRef" && from === bundle).map(({ to }) => to),
  );
  const order = graph.edges.filter(({ kind, from, to }) => kind === "dependsOn" && peers.has(from) && peers.has(to));
  const walk = (/** @type {"from" | "to"} */ near, /** @type {"from" | "to"} */ far) => {
    const [onward, reached] = [Map.groupBy(order, (edge) => edge[near]), new Set([node.id])];
    for (const id of reached) for (const edge of onward.get(id) ?? []) reached.add(edge[far]);
    return [...reached];
  };
  const ids = new Set([...walk("to", "from").reverse(), ...walk("from", "to")]);
  return [...ids].flatMap((id) => graph.byId.get(id) ?? []);
}
