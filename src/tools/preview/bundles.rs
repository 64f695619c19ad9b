//! The files of each Bundle, as the server has them and as they would be.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::{self, Seek},
    path::Path,
};

use super::{BundleDiff, FileChange, Preview};
use crate::{
    bundler::{
        StandIns, Workshop,
        preview::{self, Built, Content},
    },
    client::Client,
    content::{archive, compose::Listing},
    model::{
        Bundle, Id, Key, Kind, ProblemCode, Reason,
        catalog::{Catalog, revisions},
        graph,
        limits::Limits,
    },
    render::secrets::files_with_values,
    support::{disk, work},
    tools::explain::{files, impact},
};

pub struct Shelf<'a> {
    client: &'a Client,
    pub before: &'a Catalog,
    pub workshop: Workshop,
    pub stand_ins: StandIns,
    /// Members whose directories are gone. While they stay, they keep what they serve.
    pub stranded: BTreeSet<Key>,
    work_dir: &'a Path,
    limits: Limits,
    /// The server's revisions, each downloaded once.
    fetched: BTreeMap<String, Content>,
    /// The Bundles that get another revision, or fail to.
    changed: BTreeMap<Key, Built>,
}

impl<'a> Shelf<'a> {
    pub fn new(
        client: &'a Client,
        before: &'a Catalog,
        workshop: Workshop,
        stand_ins: StandIns,
        work_dir: &'a Path,
        limits: Limits,
    ) -> Self {
        let (stranded, fetched, changed) = Default::default();
        Self { client, before, workshop, stand_ins, stranded, work_dir, limits, fetched, changed }
    }

    /// The Bundles whose files may change. `placed` has the stand-ins.
    pub fn touched(&self, placed: &Catalog) -> BTreeSet<Key> {
        &impact::touched_bundles(self.before, placed) - &self.stranded
    }

    /// What each of `wanted` would serve.
    pub async fn build(&mut self, placed: &Catalog, wanted: &BTreeSet<Key>) -> anyhow::Result<BTreeMap<Key, Built>> {
        let touched = self.touched(placed);
        let is_built = |key: &Key| touched.contains(key) && placed.bundle(key).is_some_and(|bundle| !bundle.is_held());
        let included = |key: &Key| if is_built(key) { placed.included_by(key) } else { Vec::new() };
        let (keys, others): (BTreeSet<Key>, _) =
            graph::reachable(wanted.iter().cloned(), included).into_iter().partition(is_built);
        let mut contents = BTreeMap::new();
        for bundle in others.iter().filter_map(|key| placed.bundle(key)) {
            let revision = if bundle.spec.pin.is_empty() { revisions::served(bundle) } else { Ok(&*bundle.spec.pin) };
            contents.insert(bundle.metadata.key(), self.download(&bundle.metadata.key(), revision).await?);
        }
        contents.extend(preview::build(placed, &keys, &contents, &mut self.workshop).await);
        contents.retain(|key, _| wanted.contains(key));
        Ok(contents)
    }

    /// Builds all that may change, and returns the paths that differ in each Bundle that gets another revision.
    pub async fn build_changes(
        &mut self,
        after: &Catalog,
        shows_secret_files: bool,
        preview: &mut Preview,
    ) -> anyhow::Result<BTreeMap<Key, Vec<String>>> {
        let (placed, before) = (self.stand_ins.placed_in(after), self.before);
        let (mut sides, mut revised) = (Vec::new(), Vec::new());
        for (key, content) in self.build(&placed, &self.touched(&placed)).await? {
            let (stored, Some(bundle)) = (before.bundle(&key), after.bundle(&key)) else { continue };
            let from = stored.and_then(|bundle| revisions::served(bundle).ok());
            match &content {
                _ if bundle.spec.suspend && bundle.spec.pin.is_empty() => continue,
                Ok(new) if from == Some(&new.revision) => continue,
                Ok(new) => {
                    let old = self.old(&key).await?.transpose().map_err(anyhow::Error::msg)?;
                    sides.push([old.map(|it| it.files).unwrap_or_default(), new.files.clone()]);
                    revised.push((key.clone(), from.map(str::to_owned), new.revision.clone()));
                }
                Err(why) if stored.is_some_and(|stored| fails_already(stored, bundle, why)) => {
                    preview.notes.push(format!("Bundle {key} does not build on the server either: {why}"));
                }
                Err(why) => preview.errors.push(format!("Bundle {key} cannot be built: {why}")),
            }
            self.changed.insert(key, content);
        }
        let mut paths = BTreeMap::new();
        let compared = work::blocking(move || compare(&sides, shows_secret_files)).await?;
        for ((key, from, to), files) in revised.into_iter().zip(compared) {
            paths.insert(key.clone(), files.iter().map(|file| file.diff.path.clone()).collect());
            preview.bundles.push(BundleDiff { namespace: key.namespace, name: key.name, from, to, files });
        }
        Ok(paths)
    }

    /// What the server serves, if anything.
    pub async fn old(&mut self, key: &Key) -> anyhow::Result<Option<Built>> {
        match self.before.bundle(key).and_then(|bundle| revisions::served(bundle).ok()) {
            Some(revision) => self.download(key, Ok(revision)).await.map(Some),
            None => Ok(None),
        }
    }

    /// What it would serve.
    pub async fn proposed(&mut self, key: &Key) -> anyhow::Result<Option<Built>> {
        match self.changed.get(key) {
            Some(content) => Ok(Some(content.clone())),
            None => self.old(key).await,
        }
    }

    pub fn has_failed(&self, key: &Key) -> bool {
        self.changed.get(key).is_some_and(Result::is_err)
    }

    async fn download(&mut self, key: &Key, wanted: Result<&str, String>) -> anyhow::Result<Built> {
        let id = Id::new(Kind::Bundle, key.clone());
        let wanted = match wanted {
            Ok(wanted) => wanted,
            Err(why) => return Ok(Err(format!("{id} {why}"))),
        };
        if let Some(known) = self.fetched.get(wanted) {
            return Ok(Ok(known.clone()));
        }
        let history = match self.client.revisions(key).await {
            Err(error) if error.is(ProblemCode::NotFound) => Vec::new(),
            history => history?,
        };
        let Some(record) = history.iter().find(|record| record.revision == wanted) else {
            return Ok(Err(format!("{id} has no retained revision {wanted:?}; sheaf history -o yaml lists them")));
        };
        let (scratch, limits) = (self.work_dir.to_owned(), self.limits);
        let mut file = disk::unnamed_file(&scratch)?;
        self.client.archive(&id, record, tokio::fs::File::from_std(file.try_clone()?)).await?;
        file.rewind()?;
        let files = work::blocking(move || archive::unpack(file, &scratch, &limits)).await?;
        let content =
            Content { revision: wanted.to_owned(), files, empty_directories: record.empty_directories.clone() };
        self.fetched.insert(wanted.to_owned(), content.clone());
        Ok(Ok(content))
    }
}

/// Whether the server reports this very fault for the same spec.
fn fails_already(stored: &Bundle, proposed: &Bundle, why: &str) -> bool {
    let ready = stored.status.conditions.ready().filter(|ready| ready.reason != Reason::SUCCEEDED);
    stored.spec == proposed.spec && ready.is_some_and(|ready| ready.message.contains(why))
}

/// The differences between each pair of listings. Blocks.
fn compare(sides: &[[Listing; 2]], shows_secret_files: bool) -> io::Result<Vec<Vec<FileChange>>> {
    // By content, since only the Bundle that includes a file may have the kustomization that makes a Secret of it.
    let mut secret = BTreeSet::new();
    for [old, new] in sides.iter().filter(|_| !shows_secret_files) {
        let changed: BTreeSet<&str> = files::differing(old, new).map(|pair| pair.path).collect();
        let paths = &files_with_values(old, &changed) | &files_with_values(new, &changed);
        let both = old.iter().chain(new.iter());
        secret
            .extend(both.filter(|file| file.blob.size > 0 && paths.contains(&file.path)).map(|file| file.blob.digest));
    }
    let change = |pair: files::Pair<'_>| {
        let mut diff = pair.diff()?;
        let hidden = !diff.patch.is_empty() && pair.digests().any(|digest| secret.contains(&digest));
        if hidden {
            diff.patch.clear();
        }
        Ok(FileChange { diff, hidden })
    };
    sides.iter().map(|[old, new]| files::differing(old, new).map(change).collect()).collect()
}
