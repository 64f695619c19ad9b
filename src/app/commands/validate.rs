use std::collections::BTreeSet;

use super::{
    bad_input,
    files::{self, Files},
    options::Namespace,
    terminal,
};
use crate::{
    model::{FluxTargetKind, Id, Key, Kind, graph, group_of, limits::Limits, manifest},
    support::yaml::Node,
};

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
    let catalog = files::catalog(&manifests);
    let keys = |kind: Kind| catalog.list(kind, None).map(|object| object.metadata().key());
    let includes = graph::analyze(keys(Kind::Bundle), |key| catalog.included_by(key));
    let dependencies = graph::analyze(keys(Kind::Consumer), |key| catalog.dependencies_of(key));

    let (mut errors, mut reported) = (Vec::new(), BTreeSet::new());
    for manifest in &manifests {
        let (document, id) = (&manifest.document, manifest.document.object.id());
        errors.extend(document.admit(true, &args.limits).err().map(|error| manifest.refuse(&error).to_string()));
        let (analysis, field) = match id.kind {
            Kind::Bundle => (&includes, "spec.includes"),
            Kind::Consumer => (&dependencies, "spec.dependsOn"),
            _ => continue,
        };
        if let Some(cycle) = analysis.cycles.get(&id.key)
            && reported.insert((id.kind, analysis.groups.get(&id.key)))
        {
            let message = format!("forms a cycle: {}; remove one of these edges", graph::format_path(cycle));
            errors.push(manifest.refuse(&document.error(field, message)).to_string());
        }
        let is_missing = |target: &&Id| catalog.get(target).is_none() && !of_flux.contains(target);
        for missing in document.object.references().iter().filter(is_missing) {
            terminal::note(format!("note: {id} refers to {missing}, which is not in these files"));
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

/// What a document is called, if it is a Kustomization or a HelmRelease.
fn flux_id(node: &Node, namespace: &str) -> Option<Id> {
    let kind = FluxTargetKind::named(group_of(node.get("apiVersion")?.text()?), node.get("kind")?.text()?)?;
    let field = |name| node.get("metadata")?.get(name)?.text();
    Some(Id::new(kind.into(), Key::new(field("namespace").unwrap_or(namespace), field("name")?)))
}
