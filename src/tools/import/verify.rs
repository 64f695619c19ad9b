//! Compares imported Bundles with the artifacts that Flux serves now.

use std::{collections::BTreeMap, path::Path};

use anyhow::{Context, bail};
use serde_json::Value;

use crate::{
    bundler::{Given, build_once},
    cluster::{Address, Cluster},
    content::compose::{File, Listing},
    model::{FluxId, Key, Kind, Object, OnConflict, catalog::Catalog, limits::Limits},
    source::{
        Problem, Severity, Snapshot,
        flux::{self, Offer},
    },
    support::{clock, hash::random_id, work, yaml},
};

pub struct Verifier<'a> {
    cluster: Cluster,
    catalog: Catalog,
    given: Given,
    work_dir: &'a Path,
}

impl<'a> Verifier<'a> {
    /// Reads the Secrets and the Flux sources that the Bundles name.
    pub async fn new(bundles: impl Iterator<Item = &Value>, work_dir: &'a Path) -> anyhow::Result<Self> {
        let mut verifier =
            Self { cluster: Cluster::connect().await?, catalog: Catalog::default(), given: Given::default(), work_dir };
        for bundle in bundles {
            let object = Object::deserialize(Kind::Bundle, bundle)
                .context("cannot verify a Bundle that holds variables; fill them in with flux envsubst first")?;
            for secret in object.references().into_iter().filter(|id| id.kind == Kind::Secret) {
                let found = verifier.cluster.get(&Address::new(Kind::Secret, secret.key.clone())).await?;
                found
                    .and_then(|json| Object::deserialize(Kind::Secret, json).ok())
                    .into_iter()
                    .for_each(|secret| verifier.catalog.put(secret));
            }
            if let Object::Bundle(bundle) = &object {
                for source in bundle.flux_sources() {
                    let offer = verifier.offer(&source).await?;
                    verifier.given.flux.insert(source, offer);
                }
            }
            verifier.catalog.apply(object, random_id(), clock::now()).map_err(anyhow::Error::msg)?;
        }
        Ok(verifier)
    }

    async fn offer(&self, source: &FluxId) -> anyhow::Result<Offer> {
        let found = self.cluster.get(&Address::new(source.kind, source.key.clone())).await?;
        Ok(found.map_or_else(|| Err("does not exist in the cluster".into()), |object| flux::offer_of(&object)))
    }

    /// Flux's revision, and a line for each file that differs from the Bundle that replaces it.
    pub async fn compare(&self, bundle: &Key, source: &FluxId) -> anyhow::Result<(String, Vec<String>)> {
        let offer = self.offer(source).await?;
        let theirs = match flux::fetch(source, &offer, self.work_dir, Limits::default()).await.map(|it| it.files) {
            Ok(Snapshot::Listing(files)) => files,
            Ok(Snapshot::Tree(..)) => bail!("{source} has no archive"),
            Err(Problem { severity: Severity::Fetch, message, .. }) => bail!(
                "{message}; outside the cluster, forward its port and set SOURCE_CONTROLLER_LOCALHOST or SOURCE_WATCHER_LOCALHOST"
            ),
            Err(problem) => bail!(problem.message),
        };
        let revision = offer.map(|artifact| artifact.revision).unwrap_or_default();
        let built = build_once(&self.catalog, bundle, &self.given, self.work_dir, Limits::default(), false).await;
        let built = built.context("the build did not run")?;
        let cause = built.bundle.status.conditions.ready().map(|ready| ready.message.clone()).unwrap_or_default();
        let ours = built.files.with_context(|| format!("Bundle {bundle} cannot be built: {cause}"))?;
        let merges = built.bundle.spec.includes.iter().any(|include| include.on_conflict == OnConflict::Merge);
        Ok((revision, work::blocking(move || differences(&theirs, &ours, merges)).await))
    }
}

/// Flux and Sheaf lay a merged file out differently.
fn has_same_values(a: &File, b: &File) -> bool {
    let values = |file: &File| {
        let documents = yaml::parse(&file.blob.read().ok()?).ok()?;
        Some(documents.iter().map(yaml::Node::to_json).collect::<Vec<_>>())
    };
    values(a).is_some_and(|found| values(b) == Some(found))
}

fn differences(theirs: &Listing, ours: &Listing, merges: bool) -> Vec<String> {
    let mut theirs: BTreeMap<&str, &File> = theirs.iter().map(|file| (&*file.path, file)).collect();
    let mut lines = Vec::new();
    for file in ours.iter() {
        let difference = match theirs.remove(&*file.path) {
            None => "only in the Bundle",
            Some(other) if other.blob.digest != file.blob.digest && !(merges && has_same_values(other, file)) => {
                "other content"
            }
            Some(other) if other.executable != file.executable => "other mode",
            Some(_) => continue,
        };
        lines.push(format!("{:?}: {difference}", file.path));
    }
    // Flux ships the link from each submodule to a Git directory that it leaves out.
    theirs.retain(|path, _| !path.ends_with("/.git"));
    lines.extend(theirs.into_keys().map(|path| format!("{path:?}: only in Flux's artifact")));
    lines
}
