// What a Consumer runs, and what it has run.

import { routeOf } from "./api.js";
import { checksum, code, el, facts, keyed, time } from "./dom.js";
import { consent, nextView, stageView } from "./stage.js";

/** @import { Read } from "./details.js" */
/** @import { AgentStatus, Consumer, Run, Target } from "./types.js" */

/** @type {Read} */
export async function readConsumer(asked, _, reader) {
  /** @type {Consumer} */
  const { spec, status = {} } = await reader.get(routeOf(asked));
  const { agents = [], history, output } = status;
  return (_, graph) => {
    const node = graph.byId.get(asked.id) ?? asked;
    return [
      facts({
        Target: targetOf(spec.target),
        Path: spec.path && el("code", "", spec.path),
        Agent: spec.agent,
        Copies: agents.length > 1 && el("ul", "", ...agents.map(copy)),
        Applied: code(node.revision),
        "Pinned to": code(spec.pin),
        "Last run": status.lastRunAt && time(status.lastRunAt),
        Failures: Boolean(status.failures) && el("span", "failures", String(status.failures)),
      }),
      nextView(node, graph, status),
      stageView(node, graph, spec),
      output && el("section", "printed", el("h3", "", "Output"), el("pre", "output", output)),
      history && el("section", "runs", el("h3", "", "History"), el("ol", "cards", ...history.map(runCard))),
    ];
  };
}

/** @param {Target} target */
function targetOf({ directory, command, flux }) {
  if (directory) return `directory ${directory.path}`;
  if (command) return `command ${command.name}`;
  return flux ? `flux ${flux.kind} ${flux.name}` : "kubernetes";
}

/** @param {AgentStatus} agent */
function copy({ host, root, ready, lastAppliedRevision }) {
  const state = [ready ? "Ready" : "not Ready", checksum(lastAppliedRevision ?? "")].filter(Boolean).join(" · ");
  return el("li", "", `${host}:${root} `, el("span", ready ? "muted" : "error", state));
}

/** @param {Run} run */
function runCard({ revision, startedAt, result, approval, pinned }) {
  const note = pinned ? "rolled back to" : approval && consent(approval);
  const line = el("div", "line", code(checksum(revision)), time(startedAt));
  return keyed(startedAt, el("li", "card", line, el("div", "message", note ? `${result} · ${note}` : result)));
}
