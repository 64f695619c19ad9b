// What a Kustomization or a HelmRelease is offered, and what it has applied.

import { routeOf } from "./api.js";
import { code, facts } from "./dom.js";

/** @import { Read } from "./details.js" */
/** @import { FluxObject } from "./types.js" */

/** @type {Read} */
export async function readFlux(node, _, reader) {
  /** @type {FluxObject} */
  const { spec, status } = await reader.get(routeOf(node));
  return () => [
    facts({
      Source: spec.source && `${spec.source.kind} ${spec.source.namespace}/${spec.source.name}`,
      Offered: code(status.sourceRevision),
      Applied: code(status.lastAppliedRevision),
      Release: Boolean(status.release) && String(status.release),
      "Retries by": code(spec.ownRetries),
      Cycle: status.cycle,
    }),
  ];
}
