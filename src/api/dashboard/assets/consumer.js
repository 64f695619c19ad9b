// What a Consumer runs, which revision is next, and what it has run.

import { get, routeOf } from "./api.js";
import { code, el, facts, short, time } from "./dom.js";

/** @import { Approval, Consumer, GraphNode, Run, Target } from "./types.js" */

/** @param {GraphNode} node */
export async function consumerFacts(node) {
  /** @type {Consumer} */
  const { spec, status = {} } = await get(routeOf(node));
  const { next, name, namespace } = node;
  const command = `sheaf approve consumer/${name} -n ${namespace} --revision ${next?.revision.split(":").pop()?.slice(0, 12)}`;
  const list = facts({
    Target: targetOf(spec.target),
    Path: spec.path && el("code", "", spec.path),
    Agent: spec.agent,
    Applied: code(node.revision),
    Next: code(next?.revision),
    "Held by": next?.reason,
    Until: next?.until && time(next.until),
    "To approve": next?.reason === "AwaitingApproval" && el("code", "", command),
    Approved: status.approvals?.map((approval) => `${short(approval.revision)} ${consent(approval)}`).join("; "),
    "Last run": status.lastRunAt && time(status.lastRunAt),
    Failures: Boolean(status.failures) && String(status.failures),
  });
  const output = status.output ? [el("h3", "", "Output"), el("pre", "output", status.output)] : [];
  const runs = status.history ? [el("h3", "", "History"), el("ol", "cards runs", ...status.history.map(runCard))] : [];
  return [list, ...output, ...runs];
}

/** @param {Target} target */
function targetOf({ directory, command, flux }) {
  if (directory) return `directory ${directory.path}`;
  if (command) return `command ${command.name}`;
  return flux ? `flux ${flux.kind} ${flux.name}` : "kubernetes";
}

/** @param {Approval} approval */
function consent({ by, reason, overrides }) {
  return `${overrides ? "overridden" : "approved"} by ${by}${reason ? `: ${reason}` : ""}`;
}

/** @param {Run} run */
function runCard({ revision, startedAt, result, approval, pinned }) {
  const note = pinned ? "rolled back to" : approval && consent(approval);
  const line = el("div", "line", code(revision), time(startedAt));
  return el("li", "card", line, el("div", "message", note ? `${result} · ${note}` : result));
}
