//! Which Kustomizations keep their sources, and why.

use super::{Holds, Planner};
use crate::{
    model::{FluxId, FluxKind, Key, graph, path},
    tools::{
        checkout::{Deployed, Object, Tree, is_unresolved},
        import::{
            Source,
            bootstrap::Kept,
            in_place::{check::PATCHED, home, source_of},
            text,
        },
    },
};

/// Why its file must not be edited.
pub fn unwritable(tree: &Tree, cluster: &Deployed, object: &Object) -> Option<String> {
    let is_other = |it: &&Object| it.applier() == object.applier() && it.place != object.place;
    if !object.as_written()["sops"].is_null() {
        Some("an edit would break its SOPS checksum; import a decrypted copy, and encrypt the result".into())
    } else if tree.repository_of(&object.file) != tree.repository_of(&cluster.start) {
        Some("its file belongs to another Git repository".into())
    } else {
        cluster.repeats.iter().find(is_other).map(|again| format!("it is defined again at {}; keep one", again.place))
    }
}

impl Planner<'_> {
    /// What is known to keep it on its source before any edit is tried.
    pub fn hindrance(&self, tree: &Tree, it: &Source<'_>) -> Option<String> {
        let (object, options) = (self.objects.get(&it.key)?, &self.request.options);
        let written = &object.as_written()["spec"]["sourceRef"];
        let is_open = |key: &Key| is_unresolved(&key.namespace) || is_unresolved(&key.name);
        let is_checkout = |source: &FluxId| self.cluster.origins.iter().any(|(_, origin, _)| origin == source);
        let gains = |source: &FluxId| {
            matches!(source.kind, FluxKind::GitRepository | FluxKind::ExternalArtifact) || is_checkout(source)
        };
        let why = match it.source() {
            _ if it.key.name == "flux-system" || self.cluster.origins.iter().any(|origin| self.is_root(origin, it)) => {
                "Flux starts at it"
            }
            _ if let Some(why) = unwritable(tree, self.cluster, object) => return Some(why),
            _ if let Some(doubt) = &object.doubt => {
                return Some(format!("it cannot be told what becomes of it: {doubt}"));
            }
            _ if object.is_unplaced && options.default_namespace.is_none() => "nothing gives it a namespace; give -n",
            _ if is_open(&it.key) || it.dependencies().any(|(key, _)| is_open(&key)) => {
                "a variable whose value is not in the checkout is in its name or its dependsOn"
            }
            _ if written.to_string().contains("${") => "a variable is in its sourceRef",
            None => "spec.sourceRef names no kind of source",
            Some(source) if is_open(&source.key) => "a variable is in its sourceRef",
            Some(_) if !written.is_object() => PATCHED,
            Some(_) if self.targets.contains(&it.key) && !self.reads_bundle(it) => "it has a Consumer already",
            Some(source) if !(gains(&source) || options.is_ordered || self.request.is_split) => {
                return Some(format!("a Bundle would add nothing to {source} without --split or --ordered"));
            }
            Some(_) => return None,
        };
        Some(why.into())
    }

    /// Whether it applies the directory that gets the new objects.
    fn is_root(&self, (reader, _, root): &(Key, FluxId, String), it: &Source<'_>) -> bool {
        let path = || path::clean(text(it.spec(), "/path"));
        *reader == it.key && path().is_ok_and(|path| path::join(root, &path) == self.cluster.start)
    }

    /// The Kustomizations that apply the sources of those that are kept, and of their HelmReleases.
    fn suppliers(&self, kept: &Kept) -> Holds {
        let is_kept = |it: &&Object| match it.kind() {
            "Kustomization" => kept.contains_key(&it.key()),
            _ => it.parent.as_ref().is_some_and(|parent| kept.contains_key(parent)),
        };
        let mut holds = Holds::new();
        for reader in self.cluster.appliers.values().filter(is_kept) {
            let (spec, view) = (reader.spec(), source_of(reader, &reader.value));
            for reference in [&spec["sourceRef"], &spec["chartRef"], &spec["chart"]["spec"]["sourceRef"]] {
                let (kind, key) = (text(reference, "/kind"), view.key_of(reference));
                let maker = self.cluster.makers.get(&key).filter(|it| kind == "ExternalArtifact" && it.is_generator());
                let source = self.cluster.others.iter().find(|it| it.kind() == kind && it.key() == key);
                let parent = source.or(maker.map(|it| &*it.object)).and_then(|it| it.parent.as_ref());
                if let Some(parent) = parent.filter(|it| self.is_planned(it) && !kept.contains_key(it)) {
                    holds.insert(
                        parent.clone(),
                        format!("it applies the source of {}, which runs without Sheaf", view.label()),
                    );
                }
            }
        }
        holds
    }

    fn is_planned(&self, key: &Key) -> bool {
        self.objects.get(key).is_some_and(|it| !home::is_own(it))
    }

    /// What Flux and Sheaf need in order to start.
    pub fn essential(&self) -> Holds {
        let (family, mut named, mut suppliers) = (self.family(), self.request.options.keep.to_vec(), Holds::new());
        loop {
            let kept = family.kept(&named);
            let more = self.suppliers(&kept);
            if more.is_empty() {
                return kept.into_iter().map(|(key, why)| (key, why.to_owned())).chain(suppliers).collect();
            }
            named.extend(more.keys().map(Key::to_string));
            suppliers.extend(more);
        }
    }

    /// The held ones, and what they wait for on their own sources: Flux compares revisions only within one.
    pub fn staying(&self, holds: &Holds) -> Holds {
        let family = self.family();
        let awaited = |key: &Key| {
            let edges = family.named(key).iter().flat_map(|it| it.dependencies().map(move |(to, _)| (it, to)));
            let alike = edges.filter(|(it, to)| family.named(to).iter().any(|other| other.source() == it.source()));
            Vec::from_iter(alike.map(|(_, to)| to))
        };
        let why = "one that stays on that source waits for its revisions";
        let reached = graph::reachable(Vec::from_iter(holds.keys().cloned()), awaited);
        reached.into_iter().map(|key| (key, why.to_owned())).chain(holds.clone()).collect()
    }
}
