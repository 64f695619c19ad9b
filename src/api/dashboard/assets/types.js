// The parts of api/openapi.json that the page reads. Only the type checker loads this file.

/**
 * @typedef {[number, number]} Point
 * @typedef {"Ready" | "Progressing" | "Waiting" | "Held" | "Failed" | "Missing" | "Unknown"} State
 * @typedef {"Repository" | "FluxSource" | "BundleSet" | "Bundle" | "Consumer" | "Kustomization" | "HelmRelease"} Kind
 *
 * @typedef {object} GraphNode
 * @property {string} id
 * @property {Kind} kind
 * @property {string} namespace
 * @property {string} name
 * @property {State} state
 * @property {string} reason
 * @property {string} message
 * @property {string} [cause]
 * @property {string} [explainedBy]
 * @property {string} [unfinished]
 * @property {string} [revision]
 * @property {{revision: string, reason: string, until?: string}} [next]
 * @property {{set: string, directory: string}} [member]
 *
 * @typedef {"include" | "bundleRef" | "dependsOn" | "sourceRef" | "target" | "applies" | "directories" | "member"} EdgeKind
 * @typedef {{from: string, to: string, kind: EdgeKind, cycle?: boolean}} Edge
 * @typedef {{namespace: string, at: Point, size: Point}} Frame
 * @typedef {{size: Point, nodeSize: Point, nodes: Point[], edges: Point[][], frames: Frame[]}} Layout
 * @typedef {{nodes: GraphNode[], edges: Edge[], namespaces: string[], cursor: string, layout: Layout}} GraphAnswer
 * @typedef {GraphAnswer & {byId: Map<string, GraphNode>, members: Map<string, GraphNode[]>}} Graph
 *
 * @typedef {object} Include
 * @property {string} name
 * @property {{url: string, ref?: Record<string, string>}} [git]
 * @property {{name: string, namespace?: string}} [bundle]
 * @property {{kind: string, name: string}} [flux]
 * @property {string} [fromPath]
 * @property {string} [toPath]
 * @property {string[]} [kustomize]
 * @property {boolean} [unpack]
 *
 * @typedef {object} Bundle
 * @property {{interval: string, includes: Include[], pin?: string}} spec
 * @property {{artifact?: Artifact, includes?: {name: string, files: number, commit?: string, notNarrowed?: string}[]}} [status]
 *
 * @typedef {{id: string, count: number, of: number, members: string[], held?: boolean, approvedBy?: string}} Removal
 * @typedef {{directory: string, message: string}} Skipped
 *
 * @typedef {object} BundleSet
 * @property {{interval: string, directories: string[], exclude?: string[], deletionPolicy: string}} spec
 * @property {{directories?: number, skipped?: Skipped[], skippedCount?: number, removal?: Removal}} [status]
 *
 * @typedef {{revision: string, size: number, lastUpdateTime: string}} Artifact
 *
 * @typedef {{directory?: {path: string}, command?: {name: string}, flux?: {kind: string, name: string}}} Target
 *
 * @typedef {{revision: string, by: string, reason?: string, overrides?: boolean}} Approval
 * @typedef {{revision: string, startedAt: string, result: string, approval?: Approval, pinned?: boolean}} Run
 *
 * @typedef {{days?: string[], from: string, to: string, timeZone?: string}} TimeWindow
 * @typedef {{host: string, root: string, ready: boolean, lastAppliedRevision?: string}} AgentStatus
 *
 * @typedef {object} ConsumerSpec
 * @property {string} [path]
 * @property {string} agent
 * @property {Target} target
 * @property {{name: string, soak?: string}[]} [dependsOn]
 * @property {string} [approval]
 * @property {TimeWindow[]} [windows]
 * @property {string} [dwell]
 * @property {string} [pin]
 *
 * @typedef {object} ConsumerStatus
 * @property {string} [lastRunAt]
 * @property {number} [failures]
 * @property {string} [output]
 * @property {AgentStatus[]} [agents]
 * @property {Approval[]} [approvals]
 * @property {Run[]} [history]
 *
 * @typedef {{spec: ConsumerSpec, status?: ConsumerStatus}} Consumer
 *
 * @typedef {object} FluxObject
 * @property {{source?: {kind: string, namespace: string, name: string}, ownRetries?: string}} spec
 * @property {{sourceRevision?: string, lastAppliedRevision?: string, release?: number, cycle?: string}} status
 *
 * @typedef {{name: string, checksum: ?string, commit: ?string, message: ?string}} Change
 * @typedef {{number: number, at: string, previousRevision?: ?string, assumed?: boolean}} Served
 * @typedef {{revision: string, createdAt: string, changed?: Change[], served?: ?Served}} HistoryEntry
 * @typedef {{path: string, size: number}} FileInfo
 * @typedef {{revision: string, items: FileInfo[], total: number, next?: string}} FileList
 * @typedef {FileInfo & {text: string, omitted?: string}} FileContent
 * @typedef {{path: string, mode: ?string, previousMode: ?string, patch: string, omitted?: string}} FileDiff
 * @typedef {{from: ?string, to: string, changed: Change[], files: FileDiff[], total: number, next?: string}} Diff
 */

export {};
