//! Which clusters a checkout describes, and where Flux starts in each.
//!
//! A bootstrap's `gotk-sync.yaml` and the Flux Operator's `sync.path` say so. Otherwise Flux must start at what nothing
//! else in the checkout applies, and what repeats a name cannot be in one cluster.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    Gap, Maker, Object, Tree,
    kustomize::resolve,
    render::{Rendered, Renderer},
    sources::Sources,
    tree::{KUSTOMIZATION_FILES, is_within, is_yaml, parent},
};
use crate::{
    model::{Duration, FluxId, Id, Key, Kind, path},
    support::yaml::Node,
};

pub struct Checkout {
    pub clusters: Vec<Deployed>,
    /// The Kustomizations and HelmReleases in files that none of the checkout's clusters applies.
    pub unapplied: Vec<Object>,
    /// Why some of the files that were named cannot be read.
    pub faults: Vec<String>,
}

/// What one cluster is given.
pub struct Deployed {
    /// Where Flux starts.
    pub name: String,
    /// The directory of the tree that Flux is given first.
    pub start: String,
    pub appliers: BTreeMap<Id, Object>,
    /// The appliers that have the name of an earlier one.
    pub repeats: Vec<Object>,
    /// What makes each ExternalArtifact.
    pub makers: BTreeMap<Key, Maker>,
    /// The sources that are this checkout, each with a Kustomization that reads it and the directory that is its root.
    pub origins: Vec<(Key, FluxId, String)>,
    /// Sources, generators and Sheaf's objects.
    pub others: Vec<Object>,
    pub gaps: Vec<Gap>,
    /// The Kustomizations whose files are not in the checkout.
    pub unread: Vec<(Id, Gap)>,
    /// Each `--requeue-dependency` in its files, with the place.
    pub requeues: Vec<(Duration, String)>,
    /// The place of each kind and name in the files that it is not given.
    pub elsewhere: BTreeMap<(Kind, String), String>,
    pub certainty: Certainty,
    /// It is a set of manifests, none of whose paths is here. Such a set is taken to be complete.
    pub is_flat: bool,
}

/// How well it is known which files a cluster is given.
#[derive(Clone, Copy, PartialEq)]
pub enum Certainty {
    Declared,
    /// Any other group of files that repeats none of its names may be applied too.
    Inferred,
    /// Any other file may be.
    Guessed,
}

struct Group {
    name: String,
    start: String,
    rendered: Rendered,
    certainty: Certainty,
}

/// A file or a directory that nothing else applies, with the appliers that it leads to.
type Top = (String, BTreeSet<Id>);

pub fn read(tree: &Tree, default_namespace: &str) -> Result<Checkout, String> {
    let files: Vec<&str> = tree.files.iter().map(String::as_str).filter(|file| is_searched(tree, file)).collect();
    let manifests: Vec<_> = files.iter().map(|file| tree.manifests(file)).collect();
    let written: Vec<&Object> = manifests.iter().flat_map(|it| &it.objects).collect();
    let renderer = Renderer { tree, sources: Sources::new(tree, &written), default_namespace };
    let is_named = |path: &str| tree.named.iter().any(|named| is_within(path, named));

    let mut groups = declared(&renderer, &files);
    let (mut conventional, mut rest) = (BTreeMap::<String, Vec<Top>>::new(), Vec::new());
    for top in tops(&renderer, &files, &groups) {
        let overlaps = |it: &str| groups.iter().any(|group| is_within(&group.name, it) || is_within(it, &group.name));
        match cluster_directory(tree, &top.0).filter(|directory| !overlaps(directory)) {
            Some(directory) => conventional.entry(directory.to_owned()).or_default().push(top),
            None => rest.push(top),
        }
    }
    groups.extend(conventional.iter().flat_map(|(name, tops)| inferred(&renderer, name, tops)));

    let is_given = |group: &Group| group.rendered.appliers.values().any(|it| is_named(&it.file));
    let starts_there = groups.iter().any(|group| is_named(&group.name));
    let is_partial = !groups.is_empty() || rest.iter().any(|(start, ids)| !ids.is_empty() && !is_named(start));
    let is_shown = |group: &Group| if starts_there { is_named(&group.name) } else { is_given(group) };
    let is_asked_for =
        |group: &Group| is_shown(group) || tree.named.iter().any(|it| group.rendered.trace.files.contains(it));
    let (mut unapplied, mut shown) = (Vec::new(), Vec::from_iter(groups.iter().map(is_asked_for)));
    if shown.contains(&true) {
        let left = renderer.render(rest.iter().map(|(start, _)| &**start)).appliers.into_values();
        let is_applied = |it: &Object| groups.iter().any(|group| group.rendered.trace.files.contains(&it.file));
        unapplied = left.filter(|it| is_named(&it.file) && !is_applied(it)).collect();
    } else {
        let gives_named = |(start, _): &Top| renderer.render([&**start]).trace.files.iter().any(|file| is_named(file));
        rest.retain(|top| is_named(&top.0) || gives_named(top));
        for group in inferred(&renderer, tree.named.first().map_or("", String::as_str), &rest) {
            groups.push(Group { certainty: if is_partial { Certainty::Guessed } else { group.certainty }, ..group });
            shown.push(true);
        }
    }
    tree.check_work()?;
    let faults = files.iter().zip(&manifests).filter(|(file, _)| is_named(file));
    let chosen = groups.iter().zip(shown).filter(|(_, is_shown)| *is_shown);
    Ok(Checkout {
        clusters: chosen.map(|(group, _)| deployed(tree, group, &groups, &written)).collect(),
        unapplied,
        faults: faults.filter_map(|(_, it)| Some(it.fault.as_ref()?.why.clone())).collect(),
    })
}

/// A hidden directory is read only if the user or a kustomization names it.
fn is_searched(tree: &Tree, file: &str) -> bool {
    let is_visible_in =
        |top: &String| path::below(file, top).is_some_and(|it| !it.split('/').any(|it| it.starts_with('.')));
    let is_manifest = is_yaml(file) || is_kustomization(file);
    tree.named.iter().any(|named| named == file)
        || (is_manifest && tree.roots.iter().chain(&tree.named).any(is_visible_in))
}

fn is_kustomization(file: &str) -> bool {
    KUSTOMIZATION_FILES.contains(&path::file_name(file))
}

fn declared(renderer: &Renderer<'_>, files: &[&str]) -> Vec<Group> {
    let (tree, mut found) = (renderer.tree, BTreeMap::new());
    for file in files {
        if path::file_name(file) == "gotk-sync.yaml" {
            // Until the bootstrap has run, the file is a placeholder.
            let directory = parent(parent(file));
            let by_itself = Some(renderer.render([parent(file)])).filter(|it| it.has_followed);
            let is_inside = tree.roots.iter().any(|root| is_within(directory, root));
            found.extend(
                by_itself
                    .or_else(|| is_inside.then(|| renderer.render([directory])))
                    .map(|it| (directory.to_owned(), it)),
            );
        }
        for relative in tree.manifests(file).sync_paths.iter().filter_map(|path| path::clean(path).ok()) {
            if let Some(directory) = tree.base_of(&relative, file).map(|base| path::join(&base, &relative)) {
                found.entry(directory).or_insert_with_key(|directory| renderer.render([&**directory]));
            }
        }
    }
    let groups = found.into_iter().filter(|(_, rendered)| !rendered.appliers.is_empty());
    groups
        .map(|(name, rendered)| Group { start: name.clone(), name, rendered, certainty: Certainty::Declared })
        .collect()
}

fn tops(renderer: &Renderer<'_>, files: &[&str], declared: &[Group]) -> Vec<Top> {
    let tree = renderer.tree;
    let mut taken: BTreeSet<String> = declared.iter().flat_map(|it| it.rendered.trace.files.iter().cloned()).collect();
    let mut starts = Vec::new();
    for &file in files {
        let manifests = tree.manifests(file);
        if !manifests.objects.is_empty() || !is_kustomization(file) {
            starts.extend((!manifests.objects.is_empty() || manifests.fault.is_some()).then_some((file, file)));
            continue;
        }
        let documents = tree.documents(file).unwrap_or_default();
        let field = |name: &str| documents.first().and_then(|node| node.get(name));
        let entries = ["resources", "bases", "components", "patches", "patchesStrategicMerge", "patchesJson6902"];
        let entries = entries.into_iter().filter_map(field).flat_map(Node::items);
        taken.extend(entries.filter_map(|it| resolve(parent(file), it.get("path").unwrap_or(it).text()?)));
        starts.extend((field("kind").and_then(Node::text) != Some("Component")).then_some((parent(file), file)));
    }
    // What is nearer the root more often applies the rest, which then need not be rendered.
    starts.sort_by_key(|(start, _)| start.matches('/').count());
    let mut found = Vec::new();
    for (start, file) in starts {
        if !taken.contains(start) && !taken.contains(file) {
            let Rendered { mut trace, appliers, .. } = renderer.render([start]);
            trace.files.remove(file);
            taken.extend(trace.files);
            found.push((file, (start.to_owned(), appliers.into_keys().collect())));
        }
    }
    found.into_iter().filter(|(file, _)| !taken.contains(*file)).map(|(_, top)| top).collect()
}

/// `clusters/NAME`, as Flux's guides lay a repository out.
fn cluster_directory<'a>(tree: &Tree, start: &'a str) -> Option<&'a str> {
    let directories = path::ancestors(start).chain((!tree.files.contains(start)).then_some(start));
    let mut inside = directories.filter(|it| tree.roots.iter().any(|root| is_within(it, root)));
    inside.find(|directory| path::file_name(parent(directory)) == "clusters")
}

/// One group, unless names repeat. Then each widest directory without a repeat is one, and all get the rest.
fn inferred(renderer: &Renderer<'_>, name: &str, tops: &[Top]) -> Vec<Group> {
    let mut holders = BTreeMap::<&Id, Vec<&str>>::new();
    for (start, ids) in tops {
        ids.iter().for_each(|id| holders.entry(id).or_default().push(start));
    }
    holders.retain(|_, starts| starts.len() > 1);
    let has_repeat =
        |it: &str| holders.values().any(|starts| starts.iter().filter(|start| is_within(start, it)).count() > 1);
    let rivals: BTreeSet<&str> = holders.values().flatten().copied().collect();
    let widest = |start| path::ancestors(start).find(|above| !has_repeat(above)).unwrap_or(start);
    let variants: BTreeSet<&str> = rivals.into_iter().map(widest).collect();
    // The innermost, since a kustomization's directory may hold a rival.
    let variant_of = |start: &str| variants.iter().rev().find(|variant| is_within(start, variant)).copied();
    let has_shared =
        !variants.is_empty() && tops.iter().any(|(start, ids)| !ids.is_empty() && variant_of(start).is_none());
    let group = |name: &str| {
        let members = tops.iter().filter(|(start, _)| variant_of(start).is_none_or(|variant| variant == name));
        let certainty = if has_shared { Certainty::Guessed } else { Certainty::Inferred };
        let with_appliers = members.clone().filter(|(_, ids)| !ids.is_empty());
        let start = common_directory(renderer.tree, with_appliers.map(|(start, _)| &**start)).to_owned();
        Group { name: name.to_owned(), start, rendered: renderer.render(members.map(|(start, _)| &**start)), certainty }
    };
    let groups = if variants.is_empty() { vec![group(name)] } else { variants.iter().map(|it| group(it)).collect() };
    groups.into_iter().filter(|group| !group.rendered.appliers.is_empty()).collect()
}

fn common_directory<'a>(tree: &Tree, starts: impl Iterator<Item = &'a str>) -> &'a str {
    let directories = starts.map(|start| if tree.files.contains(start) { parent(start) } else { start });
    let above_both = |first: &'a str, other: &'a str| {
        path::ancestors(first).chain([first]).filter(|above| is_within(other, above)).last().unwrap_or_default()
    };
    directories.reduce(above_both).unwrap_or_default()
}

fn deployed(tree: &Tree, group: &Group, all: &[Group], written: &[&Object]) -> Deployed {
    let Rendered { appliers, others, repeats, makers, origins, trace, unread, has_followed } = &group.rendered;
    let mut gaps = trace.gaps.clone();
    let mut seen = BTreeSet::new();
    gaps.retain(|gap| seen.insert(format!("{gap:?}")));
    let is_apart = |other: &&Group| other.rendered.appliers.keys().all(|id| !appliers.contains_key(id));
    for other in all
        .iter()
        .filter(|it| group.certainty != Certainty::Declared && it.certainty != Certainty::Declared)
        .filter(is_apart)
    {
        let why = format!("{}: it may be applied to the same cluster", tree.show(&other.name));
        gaps.push(Gap::named(why, other.rendered.appliers.keys().cloned()));
    }
    let outside = written.iter().filter(|it| !trace.files.contains(&it.file));
    Deployed {
        name: tree.show(&group.name),
        start: group.start.clone(),
        appliers: appliers.clone(),
        repeats: repeats.clone(),
        makers: makers.by_artifact.clone(),
        origins: origins.clone(),
        others: others.clone(),
        gaps,
        unread: unread.clone(),
        requeues: trace.files.iter().flat_map(|file| tree.manifests(file).requeues.clone()).collect(),
        elsewhere: outside.filter_map(|it| Some(((it.applier()?.kind, it.key().name), it.place.clone()))).collect(),
        certainty: group.certainty,
        is_flat: !has_followed && group.certainty != Certainty::Declared,
    }
}
