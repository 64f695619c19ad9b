use std::collections::BTreeSet;

use super::{
    bad_input,
    files::{self, Files},
    options::Namespace,
    terminal,
};
use crate::model::{Kind, graph, limits::Limits};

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
    let manifests = args.files.load_own(args.namespace.get())?;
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
        for missing in document.object.references().iter().filter(|target| catalog.get(target).is_none()) {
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
