//! What must run without Sheaf: a cluster could not start, or mend Sheaf, if it waited for Sheaf.

use std::collections::{BTreeMap, BTreeSet};

use super::{Source, items, text};
use crate::model::{FluxId, FluxKind, Key, graph, path};

/// Why each Kustomization must keep its source.
pub type Kept = BTreeMap<Key, &'static str>;

pub(super) const NO_INSTALLER: &str = "none of these Kustomizations was seen to install Sheaf; if one does, or applies one that does, name it with --keep, or it will wait for itself";
const INSTALLS_SHEAF: &str = "it seems to install Sheaf";

/// The Kustomizations and HelmReleases of the input, and which applies which.
pub(super) struct Family<'a> {
    pub kustomizations: BTreeMap<&'a Key, Vec<&'a Source<'a>>>,
    releases: &'a [Source<'a>],
    by_directory: BTreeMap<String, Vec<&'a Key>>,
    /// Whether Sheaf's objects may be committed under any Kustomization that applies others.
    keeps_parents: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Need {
    /// It must apply its objects.
    Applied,
    /// Its health checks must pass too.
    Ready,
}

impl<'a> Family<'a> {
    pub fn new(kustomizations: &'a [Source<'a>], releases: &'a [Source<'a>]) -> Self {
        let mut family =
            Self { kustomizations: BTreeMap::new(), releases, by_directory: BTreeMap::new(), keeps_parents: true };
        for it in kustomizations {
            family.kustomizations.entry(&it.key).or_default().push(it);
            let (directory, source) = (path::clean(text(it.spec(), "/path")), &it.spec()["sourceRef"]);
            let directory = directory.ok().filter(|directory| match directory.as_str() {
                // The root of any other source is far more often that of another repository.
                "" => source["name"] == "flux-system",
                _ => source["kind"] != "ExternalArtifact",
            });
            if let Some(directory) = directory {
                family.by_directory.entry(directory).or_default().push(&it.key);
            }
        }
        family
    }

    /// For a cluster in which Sheaf's objects get Kustomizations of their own.
    pub fn with_free_parents(self) -> Self {
        Self { keeps_parents: false, ..self }
    }

    fn all(&self) -> impl Iterator<Item = &'a Source<'a>> {
        self.kustomizations.values().flatten().copied()
    }

    /// More than one if the input repeats it.
    pub fn named(&self, key: &Key) -> &[&'a Source<'a>] {
        self.kustomizations.get(key).map_or(&[], Vec::as_slice)
    }

    /// The Kustomizations that apply it, by Flux's labels on an object from a cluster, or by where its manifest lies.
    fn parents(&self, child: &Source<'_>) -> Vec<&'a Key> {
        let label =
            |name: &str| child.object["metadata"]["labels"][format!("kustomize.toolkit.fluxcd.io/{name}")].as_str();
        if let Some(name) = label("name") {
            let parent = Key::new(label("namespace").unwrap_or_default(), name);
            return Vec::from_iter(self.named(&parent).first().map(|it| &it.key));
        }
        let Some(file) = child.file else { return Vec::new() };
        // Outside a Git checkout, any directory above the file may be the root of the source.
        let roots = file.match_indices('/').map(|(at, _)| at + 1).filter(|_| file.starts_with('/'));
        let above = [0].into_iter().chain(roots).flat_map(|root| path::ancestors(&file[root..]));
        let directories: BTreeSet<&str> = above.chain([""]).collect();
        directories.into_iter().filter_map(|it| self.by_directory.get(it)).flatten().copied().collect()
    }

    /// `named` are the ones that the user has asked to keep, as `name` or `namespace/name`.
    ///
    /// All that a kept one waits for is kept too. Otherwise it could wait for a Consumer that it has yet to apply, and
    /// Flux, which compares revisions only within one source, would let it go ahead of its dependencies.
    pub fn kept(&self, named: &[String]) -> Kept {
        let mut children = BTreeMap::<&Key, Vec<&Key>>::new();
        for child in self.all() {
            self.parents(child).into_iter().for_each(|parent| children.entry(parent).or_default().push(&child.key));
        }
        let charts = self.releases.iter().filter(|it| says_sheaf(&it.key.name));
        let with_chart: BTreeSet<&Key> = charts.flat_map(|it| self.parents(it)).collect();
        let reason = |it: &Source<'_>| {
            if with_chart.contains(&it.key) || installs_sheaf(it) {
                Some(INSTALLS_SHEAF)
            } else if named.iter().any(|name| is_named(&it.key, name)) {
                Some("--keep names it")
            } else if installs_flux(it) {
                Some("it installs Flux, which must not depend on Sheaf")
            } else if self.keeps_parents && (children.contains_key(&it.key) || looks_like_parent(it)) {
                Some("it applies Kustomizations, and so would apply what Consumers need")
            } else {
                None
            }
        };
        let mut kept: Kept = self.all().filter_map(|it| Some((it.key.clone(), reason(it)?))).collect();
        let needs = |(key, need): &(Key, Need)| {
            let mut needs = Vec::new();
            for it in self.named(key) {
                needs.extend(it.dependencies().map(|(key, _)| (key, Need::Ready)));
                needs.extend(self.parents(it).into_iter().map(|key| (key.clone(), Need::Applied)));
                if *need == Need::Ready {
                    let children = children.get(key).map_or(&[][..], Vec::as_slice);
                    needs.extend(awaited(it, children).into_iter().map(|key| (key, Need::Ready)));
                }
            }
            needs
        };
        for (key, _) in graph::reachable(Vec::from_iter(kept.keys().map(|key| (key.clone(), Need::Applied))), needs) {
            kept.entry(key).or_insert("one that keeps its source waits for it");
        }
        kept
    }

    /// The sources that must not become Bundles, and why.
    pub fn kept_sources(&self, kept: &Kept) -> BTreeMap<FluxId, String> {
        let is_kept = |it: &&Source<'_>| kept.contains_key(&it.key);
        let is_needed = |it: &&Source<'_>| {
            says_sheaf(&it.key.name) || self.parents(it).into_iter().any(|parent| kept.contains_key(parent))
        };
        let mut sources = BTreeMap::new();
        for reader in self.all().filter(is_kept).chain(self.releases.iter().filter(is_needed)) {
            if let Some(artifact) = reader.source().filter(|it| it.kind == FluxKind::ExternalArtifact) {
                let why = format!("{} reads it, and must run without Sheaf; keep it in its generator", reader.label());
                sources.insert(artifact, why);
            }
        }
        // A Bundle that polled Git by itself could have a commit while the dependency is current at the one before.
        for reader in self.all().filter(|it| !is_kept(it)) {
            let Some(source) = reader.source().filter(|it| it.kind == FluxKind::GitRepository) else { continue };
            let may_stay_on_it = |key: &Key| match self.named(key) {
                [] => true,
                found => found.iter().any(|it| is_kept(it) && it.source().as_ref() == Some(&source)),
            };
            if reader.dependencies().any(|(key, _)| may_stay_on_it(&key)) {
                let why = format!("{} must not get a commit before a dependency that stays on it", reader.label());
                sources.insert(source, why);
            }
        }
        sources
    }
}

pub(super) fn has_sheaf(kept: &Kept) -> bool {
    kept.values().any(|why| *why == INSTALLS_SHEAF)
}

pub(super) fn is_named(key: &Key, name: &str) -> bool {
    name == key.name || name == key.to_string()
}

fn says_sheaf(text: &str) -> bool {
    text.split(|c: char| !c.is_ascii_alphanumeric()).any(|word| word == "sheaf")
}

/// What it has applied, each as `namespace_name_group_Kind`.
fn inventory<'a>(it: &Source<'a>) -> impl Iterator<Item = &'a str> {
    items(&it.object["status"]["inventory"]["entries"]).map(|entry| text(entry, "/id"))
}

fn installs_sheaf(it: &Source<'_>) -> bool {
    const MARKS: [&str; 3] = [
        "_sheaf_apps_Deployment",
        "_sheaf_apps_StatefulSet",
        "_consumers.sheaf.dev_apiextensions.k8s.io_CustomResourceDefinition",
    ];
    inventory(it).any(|id| MARKS.iter().any(|mark| id.ends_with(mark)))
        || [&it.key.name, text(it.spec(), "/path"), text(it.spec(), "/sourceRef/name")].into_iter().any(says_sheaf)
}

fn installs_flux(it: &Source<'_>) -> bool {
    ["flux-system", "flux-operator", "flux-instance"].contains(&&*it.key.name)
        || inventory(it).any(|id| id.ends_with("_kustomize-controller_apps_Deployment"))
}

/// Even if none of its children is in the input.
fn looks_like_parent(it: &Source<'_>) -> bool {
    inventory(it).any(|id| id.ends_with("_kustomize.toolkit.fluxcd.io_Kustomization") || id.contains("_sheaf.dev_"))
        || items(&it.spec()["patches"]).any(|patch| patch["target"]["kind"] == "Kustomization")
}

/// The Kustomizations whose health it checks.
fn awaited(it: &Source<'_>, children: &[&Key]) -> Vec<Key> {
    if it.spec()["wait"] == true {
        return children.iter().copied().cloned().collect();
    }
    let checks = items(&it.spec()["healthChecks"]).filter(|check| check["kind"] == "Kustomization");
    checks.map(|check| it.key_of(check)).collect()
}
