//! The members of BundleSets, made and built without a server.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::bail;
use serde_json::json;

use super::failure;
use crate::{
    app::commands::{options::Format, terminal},
    bundler::{BuiltOnce, StandIns, Workshop, preview::Content},
    model::{
        Bundle, BundleSet, BundleSetStatus, Key, Kind, Object,
        catalog::Catalog,
        graph,
        set::{self, Mark, Refusals},
    },
    support::{clock, hash::random_id},
};

/// What a set has added to the catalog.
pub struct Made {
    members: Vec<Object>,
    pub status: BundleSetStatus,
}

/// Whether one of `keys` includes a Bundle that is not there, which a set may make.
pub fn lacks_bundle(catalog: &Catalog, keys: impl IntoIterator<Item = Key>) -> bool {
    let named = |key: &Key| {
        let includes = |it: &Arc<Bundle>| {
            it.spec.includes.iter().filter_map(|include| include.included_bundle(&it.metadata)).collect::<Vec<_>>()
        };
        catalog.bundle(key).map(includes).unwrap_or_default()
    };
    graph::reachable(keys, named).iter().any(|key| catalog.bundle(key).is_none())
}

pub struct Maker<'a> {
    pub workshop: &'a mut Workshop,
    pub stand_ins: &'a StandIns,
    pub catalog: Catalog,
    pub made: BTreeMap<Key, Result<Made, String>>,
}

impl Maker<'_> {
    /// Makes the members of every set. One that looks in another's member comes after that.
    pub async fn make_all(&mut self) {
        loop {
            let sets = self.catalog.all::<BundleSet>().filter(|set| !self.made.contains_key(&set.metadata.key()));
            let Some(next) = sets.min_by_key(|set| lacks_bundle(&self.catalog, set.source_bundle())) else { return };
            self.make(&next.metadata.key()).await;
        }
    }

    pub async fn make(&mut self, key: &Key) {
        let made = self.members_of(key).await.map_err(|why| format!("BundleSet {key}: {why}"));
        for member in made.iter().flat_map(|made| &made.members) {
            // Only an object that is being deleted is refused, and none is.
            let _ = self.catalog.apply(member.clone(), random_id(), clock::now());
        }
        self.made.insert(key.clone(), made);
    }

    async fn members_of(&mut self, key: &Key) -> Result<Made, String> {
        let placed = self.stand_ins.placed_in(&self.catalog);
        let set = placed.set(key).ok_or("it is gone")?;
        let is_usable = |source: &Key| placed.bundle(source).is_some_and(|it| it.is_shared_with(&key.namespace));
        let content = match set.source_bundle().filter(is_usable) {
            Some(source) => {
                let built = self.workshop.build(&placed, std::slice::from_ref(&source)).await.remove(&source);
                Some(content_of(built.ok_or("the build did not run")?)?)
            }
            None => None,
        };
        let found = self.workshop.discover(&placed, set, content).await?;
        let plan = set::plan(&self.catalog, set, &found, &Refusals::new(), clock::now());
        Ok(Made { members: plan.writes, status: plan.status })
    }

    /// Builds all members of a set.
    pub async fn build_set(mut self, key: &Key) -> anyhow::Result<Report> {
        if lacks_bundle(&self.catalog, self.catalog.set(key).and_then(|set| set.source_bundle())) {
            self.make_all().await;
        } else {
            self.make(key).await;
        }
        let Made { members, status } = match self.made.get(key) {
            Some(Ok(made)) => Made { members: made.members.clone(), status: made.status.clone() },
            Some(Err(why)) => bail!("{why}"),
            None => bail!("BundleSet {key} is gone"),
        };
        let keys: Vec<Key> =
            members.iter().filter(|it| it.kind() == Kind::Bundle).map(|it| it.metadata().key()).collect();
        if lacks_bundle(&self.catalog, keys.iter().cloned()) {
            self.make_all().await;
        }
        let built = self.workshop.build(&self.stand_ins.placed_in(&self.catalog), &keys).await;
        Ok(Report { members, status, built })
    }
}

fn content_of(built: BuiltOnce) -> Result<Content, String> {
    match (failure(&built.bundle), built.bundle.status.artifact, built.files) {
        (None, Some(artifact), Some(files)) => {
            Ok(Content { empty_directories: artifact.empty_directories(), revision: artifact.revision, files })
        }
        (why, ..) => Err(why.unwrap_or_else(|| "the build did not run".into())),
    }
}

pub struct Report {
    members: Vec<Object>,
    status: BundleSetStatus,
    built: BTreeMap<Key, BuiltOnce>,
}

impl Report {
    /// Fails, after printing, if a member does not build.
    pub fn print(self, output: Option<Format>) -> anyhow::Result<()> {
        let built_as =
            |member: &Object| self.built.get(&member.metadata().key()).filter(|_| member.kind() == Kind::Bundle);
        let skipped = skipped(&self.status);
        if let Some(format) = output {
            let with_status = |member: &Object| {
                let mut shown = json!(member);
                if let Some(mut status) = built_as(member).map(|built| built.bundle.status.clone()) {
                    status.artifact.iter_mut().for_each(|artifact| artifact.url.clear());
                    shown["status"] = json!(status);
                }
                shown
            };
            let items: Vec<_> = self.members.iter().map(with_status).collect();
            format.print(&json!({"apiVersion": "v1", "kind": "List", "items": items}))?;
            skipped.inspect(|table| terminal::note(table));
        } else {
            let row = |built: &BuiltOnce| {
                let (metadata, artifact) = (&built.bundle.metadata, built.bundle.status.artifact.as_ref());
                vec![
                    Mark::of(metadata).map_or("", |mark| mark.directory).to_owned(),
                    metadata.name.clone(),
                    artifact.map_or("failed".into(), |artifact| terminal::abbreviate(&artifact.revision)),
                    built.files.as_ref().map_or("-".into(), |files| files.len().to_string()),
                ]
            };
            let rows = self.members.iter().filter_map(built_as).map(row);
            terminal::print(terminal::table(&["DIRECTORY", "BUNDLE", "REVISION", "FILES"], rows))?;
            skipped.into_iter().try_for_each(|table| terminal::print(format!("\n{table}")))?;
        }
        if self.status.directories == Some(0) {
            terminal::note("note: no directory matches");
        }
        let failures = self.built.values().filter_map(|built| failure(&built.bundle));
        let failures: Vec<String> = failures.map(|why| terminal::one_line(&why)).collect();
        if failures.is_empty() { Ok(()) } else { bail!("{}", failures.join("\nerror: ")) }
    }
}

/// A table of the directories that a set passes over, if there are any.
pub fn skipped(status: &BundleSetStatus) -> Option<String> {
    let rows = status.skipped.iter().map(|it| vec![it.directory.clone(), it.message.clone()]);
    let more = match status.skipped_count.saturating_sub(status.skipped.len() as u64) {
        0 => String::new(),
        count => format!("\nand {count} more"),
    };
    (!status.skipped.is_empty()).then(|| terminal::table(&["SKIPPED", "WHY"], rows) + &more)
}
