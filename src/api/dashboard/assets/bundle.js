// A Bundle's tabs, with its includes and its history.

import { get, routeOf } from "./api.js";
import { changes, diffView, filesView } from "./contents.js";
import { button, counted, el, facts, failure, fill, refill, short, size, time } from "./dom.js";

/** @import { Bundle, GraphNode, HistoryEntry, Include } from "./types.js" */

const TABS = /** @type {const} */ (["Includes", "History", "Files", "Diff"]);

/** @typedef {(typeof TABS)[number]} Tab */
/** @typedef {(tab: Tab, revision: string, entry?: number) => void} Open */

/**
 * @param {HTMLElement} body
 * @returns {(node: GraphNode) => void} Shows the Bundle, first or after a change.
 */
export function bundleTabs(body) {
  /** @type {GraphNode} */
  let node;
  /** @type {Tab} */
  let current = "Includes";
  /** Chosen in the history. Without one, the tabs follow the served revision. */
  let chosen = "";
  /** @type {number | undefined} Which of the times that it was served. */
  let chosenEntry;
  let turn = 0;
  const [bar, view] = [el("div", "tabs"), el("div", "view")];
  const tabs = TABS.map((name) =>
    Object.assign(
      button("", () => open(name, ""), name),
      { role: "tab" },
    ),
  );
  Object.assign(bar, { role: "tablist" }).append(...tabs);
  view.role = "tabpanel";
  fill(body, bar, view);

  const load = async () => {
    const [mine, route, revision] = [++turn, routeOf(node), chosen || node.revision];
    for (const [index, tab] of tabs.entries()) {
      const isCurrent = TABS[index] === current;
      Object.assign(tab, { ariaSelected: String(isCurrent), tabIndex: isCurrent ? 0 : -1 });
    }
    const views = {
      Includes: () => includesView(route),
      History: () => historyView(route, node.revision, open),
      Files: () => filesView(route, revision),
      Diff: () => diffView(route, revision, chosenEntry?.toString()),
    };
    const content = await views[current]().catch(failure);
    if (mine === turn) refill(view, content);
  };
  /** @type {Open} */
  const open = (tab, revision, entry) => {
    [current, chosen, chosenEntry, view.ariaLabel] = [tab, revision, entry, tab];
    fill(view, el("p", "muted", "Loading…"));
    tabs[TABS.indexOf(tab)]?.focus();
    load();
  };
  bar.addEventListener("keydown", (event) => {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    const next = step && TABS.at((TABS.indexOf(current) + step) % TABS.length);
    if (next) open(next, "");
  });
  return (changed) => {
    // Someone may be reading a file, so it is replaced only by another revision.
    const isSame = ["Files", "Diff"].includes(current) && (chosen || changed.revision === node.revision);
    node = changed;
    if (!isSame) load();
  };
}

/** @param {string} route */
async function includesView(route) {
  /** @type {Bundle} */
  const { spec, status = {} } = await get(route);
  const cards = spec.includes.map((include) => {
    const built = status.includes?.find(({ name }) => name === include.name);
    const { fromPath, toPath } = include;
    return el(
      "li",
      "card",
      el("div", "line", el("b", "", include.name), built && el("span", "muted", counted(built.files, "file"))),
      facts({
        Source: source(include),
        Ref: Object.values(include.git?.ref ?? {})
          .map(short)
          .join(" "),
        Commit: built?.commit && el("code", "", short(built.commit)),
        Paths: (fromPath || toPath) && el("code", "", `${fromPath || "/"} → ${toPath || "/"}`),
        Kustomize: include.kustomize && el("code", "", include.kustomize.join(", ")),
        "Takes all": built?.notNarrowed,
        Archives: include.unpack && "unpacked",
      }),
    );
  });
  const { artifact } = status;
  const summary = facts({
    Built: artifact && time(artifact.lastUpdateTime),
    Size: artifact && size(artifact.size),
    Polled: `every ${spec.interval}`,
  });
  return el("div", "", summary, el("ol", "cards", ...cards));
}

/** @param {Include} include */
function source({ git, bundle, flux }) {
  if (bundle) return `Bundle ${[bundle.namespace, bundle.name].filter(Boolean).join("/")}`;
  return git ? git.url.replace(/^(https?:\/\/)[^/]*@/, "$1") : `${flux?.kind} ${flux?.name}`;
}

/**
 * @param {string} route
 * @param {string | undefined} served
 * @param {Open} open
 */
async function historyView(route, served, open) {
  /** @type {{items: HistoryEntry[]}} */
  const { items } = await get(`${route}/history`);
  const present = items.find((entry) => entry.served);
  const cards = items.map((entry) => {
    const { revision, createdAt, changed = [] } = entry;
    const number = entry.served?.number;
    const to = (/** @type {Tab} */ tab) => {
      const link = button("link", () => open(tab, revision, number), tab);
      link.dataset.key = `${tab} ${number ?? revision}`;
      return link;
    };
    const badge = entry === present && revision === served && el("span", "badge", "served");
    const when = el("span", "muted", time(entry.served?.at ?? createdAt), badge);
    const place = el("span", "muted", number ? `#${number}` : "never served");
    return el(
      "li",
      "card",
      el("div", "line", el("code", "", short(revision)), place),
      changes(changed),
      el("div", "line", when, el("span", "", to("Files"), to("Diff"))),
    );
  });
  return cards.length > 0 ? el("ol", "cards", ...cards) : el("p", "muted", "Nothing has been built yet.");
}
