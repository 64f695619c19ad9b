// A Bundle's tabs, and its includes.

import { button } from "./address.js";
import { routeOf } from "./api.js";
import { readDiff } from "./diff.js";
import { code, counted, el, facts, keyed, short, size, time } from "./dom.js";
import { readFiles } from "./files.js";
import { chosenEntry, historyView, revisionPicker } from "./revisions.js";

/** @import { View } from "./address.js" */
/** @import { Read } from "./details.js" */
/** @import { Bundle, HistoryEntry, Include } from "./types.js" */

const TABS = /** @type {const} */ (["Includes", "History", "Files", "Diff"]);

/** @param {View} view */
function tabOf({ tab }) {
  return TABS.find((name) => name === tab) ?? TABS[0];
}

/** @param {View} view */
export function tabBar(view) {
  const tabs = TABS.map((tab) => {
    const isCurrent = tab === tabOf(view);
    const state = { role: "tab", ariaSelected: String(isCurrent), tabIndex: isCurrent ? 0 : -1 };
    return keyed(tab, Object.assign(button("", { tab, pages: "" }, tab), state));
  });
  const bar = Object.assign(el("div", "tabs", ...tabs), { role: "tablist" });
  bar.addEventListener("keydown", onArrow);
  return bar;
}

/** @param {KeyboardEvent} event */
function onArrow({ key, target, altKey, metaKey }) {
  const step = { ArrowLeft: -1, ArrowRight: 1 }[key];
  if (!step || altKey || metaKey || !(target instanceof Element)) return;
  const tabs = [...(target.parentElement?.children ?? [])];
  const next = tabs.at((tabs.indexOf(target) + step) % tabs.length);
  if (!(next instanceof HTMLElement)) return;
  next.focus();
  next.click();
}

/** @type {Read} */
export async function readBundle(node, asked, reader) {
  const [route, tab] = [routeOf(node), tabOf(asked)];
  if (tab === "Includes") {
    /** @type {Bundle} */
    const bundle = await reader.get(route);
    const note = "These are the includes as they are now. Files and Diff show the revision that you chose.";
    return (view) => [view.revision && el("p", "note", note), includesView(bundle)];
  }
  /** @type {{items: HistoryEntry[]}} */
  const { items: history } = await reader.get(`${route}/history`);
  if (tab === "History") return (view) => [historyView(history, view)];
  const entry = chosenEntry(history, asked);
  const draw = entry && (await (tab === "Files" ? readFiles : readDiff)({ route, history, entry }, asked, reader));
  return (view, graph) => {
    const isAsAsked = chosenEntry(history, view) === entry && view.from === asked.from;
    const content = isAsAsked ? (draw?.(view, graph) ?? []) : [el("p", "muted", "Loading…")];
    return [revisionPicker(history, view), ...content];
  };
}

/** @param {Bundle} bundle */
function includesView({ spec, status = {} }) {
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
    "Pinned to": code(spec.pin),
    Polled: `every ${spec.interval}`,
  });
  return el("div", "", summary, el("ol", "cards", ...cards));
}

/** @param {Include} include */
function source({ git, bundle, flux }) {
  if (bundle) return `Bundle ${[bundle.namespace, bundle.name].filter(Boolean).join("/")}`;
  return git ? git.url.replace(/^(https?:\/\/)[^/]*@/, "$1") : `${flux?.kind} ${flux?.name}`;
}
