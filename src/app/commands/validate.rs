use std::collections::BTreeSet;

use super::{
    bad_input,
    files::{self, Files},
    options::Namespace,
    terminal,
};
use crate::{
    model::{
        Consumer, FluxTargetKind, Id, Key, Kind, Object,
        catalog::Catalog,
        graph, group_of,
        limits::Limits,
        manifest,
        set::{self, DirectoryPattern, Mark},
    },
    support::yaml::Node,
};

/// Stands for each capture of a BundleSet, whose source is not read here.
const ANY_NAME: &str = "0zq9";

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    files: Files,
    #[command(flatten)]
    namespace: Namespace,
    #[command(flatten)]
    limits: Limits,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let mut of_flux = BTreeSet::new();
    let manifests = args.files.load_where(args.namespace.get(), |node| {
        of_flux.extend(flux_id(node, args.namespace.get()));
        !manifest::is_foreign(node)
    })?;
    let mut catalog = files::catalog(&manifests);
    let samples: Vec<Vec<Object>> =
        manifests.iter().map(|it| sample_members(&it.document.object, &args.limits)).collect();
    for sample in samples.iter().flatten() {
        if catalog.get(&sample.id()).is_none() {
            catalog.put(sample.clone());
        }
    }
    let keys = |kind: Kind| catalog.list(kind, None).map(|object| object.metadata().key());
    let includes = graph::analyze(keys(Kind::Bundle), |key| catalog.included_by(key));
    let dependencies = graph::analyze(keys(Kind::Consumer), |key| catalog.dependencies_of(key));

    let (mut errors, mut reported) = (Vec::new(), BTreeSet::new());
    for (manifest, members) in manifests.iter().zip(&samples) {
        let (document, own_id) = (&manifest.document, manifest.document.object.id());
        errors.extend(document.admit(true, &args.limits).err().map(|error| manifest.refuse(&error).to_string()));
        let objects = || [&document.object].into_iter().chain(members);
        for id in objects().map(Object::id) {
            let (analysis, field) = match id.kind {
                Kind::Bundle => (&includes, "includes"),
                Kind::Consumer => (&dependencies, "dependsOn"),
                _ => continue,
            };
            if let Some(cycle) = analysis.cycles.get(&id.key)
                && reported.insert((id.kind, analysis.groups.get(&id.key)))
            {
                let spec = if id == own_id { "spec".to_owned() } else { format!("spec.{}.spec", id.kind.singular()) };
                let path = graph::format_path(cycle).replace(ANY_NAME, "*");
                let message = format!("forms a cycle: {path}; remove one of these edges");
                errors.push(manifest.refuse(&document.error(&format!("{spec}.{field}"), message)).to_string());
            }
        }
        let is_missing = |target: &Id| {
            catalog.get(target).is_none() && !of_flux.contains(target) && !target.key.to_string().contains(ANY_NAME)
        };
        for missing in objects().flat_map(Object::references).filter(is_missing).collect::<BTreeSet<_>>() {
            let maker = samples.iter().flatten().find(|sample| stands_for(&sample.id(), &missing));
            let maker = maker.and_then(|sample| Mark::set_of(sample.metadata()));
            let unless = maker.map(|set| format!(", unless BundleSet {set} makes it")).unwrap_or_default();
            terminal::note(format!("note: {own_id} refers to {missing}, which is not in these files{unless}"));
        }
        for consumer in
            objects().filter_map(|it| catalog.consumer(&it.metadata().key()).filter(|_| it.kind() == Kind::Consumer))
        {
            short_dwells(&catalog, consumer).for_each(|note| terminal::note(note.replace(ANY_NAME, "*")));
        }
        let has_one_name = |sample: &&Object| {
            let directory = Mark::of(sample.metadata()).map_or("", |mark| mark.directory);
            directory.contains(ANY_NAME) && !sample.metadata().name.contains(ANY_NAME)
        };
        if let Some(sample) = members.iter().find(has_one_name) {
            let id = sample.id();
            terminal::note(format!("note: {own_id} can make {id} for only one directory; put a capture in that name"));
        }
    }
    if !errors.is_empty() {
        return Err(bad_input(errors.join("\nerror: ")));
    }
    terminal::print(if manifests.len() == 1 {
        "1 object is valid".to_owned()
    } else {
        format!("{} objects are valid", manifests.len())
    })
}

/// Under steady commits such a dependency moves on before any soak has ended.
fn short_dwells(catalog: &Catalog, consumer: &Consumer) -> impl Iterator<Item = String> {
    consumer.edges().filter_map(|edge| {
        let (soak, dwell, id) = (edge.soak?, catalog.consumer(&edge.to.key)?.spec.dwell, &edge.to);
        let has = dwell.map_or("no dwell".into(), |dwell| format!("a dwell of only {dwell}"));
        dwell.is_none_or(|dwell| dwell < soak).then(|| {
            let waiting = consumer.metadata.key();
            format!(
                "note: Consumer {waiting} waits for a soak of {soak} in {id}, which has {has}, so frequent commits would never get through; give it a dwell of at least {soak}"
            )
        })
    })
}

/// What a BundleSet would make for one directory of each pattern.
fn sample_members(object: &Object, limits: &Limits) -> Vec<Object> {
    let Object::BundleSet(set) = object else { return Vec::new() };
    let patterns = set.spec.directories.iter().filter_map(|text| DirectoryPattern::parse(text).ok());
    let directories: Vec<String> = patterns.map(|pattern| pattern.example(ANY_NAME)).collect();
    set::render(set, &directories, limits).into_iter().flatten().filter_map(|it| it.objects.ok()).flatten().collect()
}

/// Whether some directory could give a member of this name.
fn stands_for(sample: &Id, id: &Id) -> bool {
    let parts: Vec<&str> = sample.key.name.split(ANY_NAME).collect();
    let [first, between @ .., last] = &parts[..] else { return false };
    let middle = id.key.name.strip_prefix(first).and_then(|rest| rest.strip_suffix(last));
    let has_parts =
        |middle| between.iter().try_fold(middle, |rest: &str, part| Some(rest.split_once(part)?.1)).is_some();
    (sample.kind, &sample.key.namespace) == (id.kind, &id.key.namespace) && middle.is_some_and(has_parts)
}

/// What a document is called, if it is a Kustomization or a HelmRelease.
fn flux_id(node: &Node, namespace: &str) -> Option<Id> {
    let kind = FluxTargetKind::named(group_of(node.get("apiVersion")?.text()?), node.get("kind")?.text()?)?;
    let field = |name| node.get("metadata")?.get(name)?.text();
    Some(Id::new(kind.into(), Key::new(field("namespace").unwrap_or(namespace), field("name")?)))
}
