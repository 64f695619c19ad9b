//! What the team should know about a plan before it commits that.

use std::collections::BTreeSet;

use super::{Plan, Planner};
use crate::{
    model::{FluxId, FluxKind, Key},
    tools::import::{Source, bootstrap, generator, in_place::source_of},
};

impl Planner<'_> {
    pub fn remarks(&self, plan: &Plan, ordered: &BTreeSet<Key>) -> Vec<String> {
        let (family, mut remarks) = (self.family(), Vec::new());
        for it in self.kustomizations.iter().filter(|it| plan.moved.contains_key(&it.key) && !ordered.contains(&it.key))
        {
            let is_parted = |key: &Key| {
                plan.moved.get(key) != plan.moved.get(&it.key)
                    && family.named(key).iter().any(|other| other.source() == it.source())
            };
            for (dependency, _) in it.dependencies().filter(|(key, _)| is_parted(key)) {
                let why = "so Flux no longer compares their revisions; a Consumer from --ordered keeps the order";
                remarks.push(format!("{} will read another source than {dependency}, {why}", it.label()));
            }
        }
        for object in self.cluster.others.iter().filter(|it| it.kind() == "ArtifactGenerator") {
            let generator = source_of(object, &object.value);
            let is_its = |source: &FluxId| {
                let maker = self.cluster.makers.get(&source.key).filter(|_| source.kind == FluxKind::ExternalArtifact);
                maker.is_some_and(|it| it.is_generator() && it.object.key() == generator.key)
            };
            let readers =
                self.kustomizations.iter().chain(self.releases).filter(|it| it.source().is_some_and(|it| is_its(&it)));
            let (moved, staying): (Vec<&Source<'_>>, Vec<_>) =
                readers.partition(|it| it.object["kind"] == "Kustomization" && plan.moved.contains_key(&it.key));
            let makers =
                self.cluster.makers.values().filter(|it| {
                    it.sources().iter().any(|source| generator.resolve(source).is_some_and(|it| is_its(&it)))
                });
            let staying = Vec::from_iter(
                staying
                    .iter()
                    .map(|it| it.label())
                    .chain(makers.map(|it| format!("{} {}", it.object.kind(), it.object.key()))),
            );
            let label = generator.label();
            remarks.extend(match (generator::check(&generator), staying.first()) {
                (Err(why), _) => Some(format!("{label} is not carried over: {why}")),
                _ if moved.is_empty() => None,
                (_, Some(reader)) => Some(format!("{label} stays, and {reader} still reads it")),
                (_, None) => Some(format!(
                    "{label} stays, though nothing that the cluster is seen to apply will read it; remove it once the move is live"
                )),
            });
        }
        let knows_installer = !self.request.options.keep.is_empty() || bootstrap::has_sheaf(&family.kept(&[]));
        remarks.extend((!knows_installer && !plan.moved.is_empty()).then(|| bootstrap::NO_INSTALLER.to_owned()));
        remarks
    }
}
