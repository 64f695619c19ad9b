//! Builds some Bundles without a server, on top of what a server has built of the others.

use std::collections::{BTreeMap, BTreeSet};

use super::Workshop;
use crate::{
    content::compose::Listing,
    model::{Bundle, BundleStatus, Key, Kind, catalog::Catalog},
};

#[derive(Clone)]
pub struct Content {
    pub revision: String,
    pub files: Listing,
    pub empty_directories: Vec<String>,
}

/// The content of a Bundle, or why it has none.
pub type Built = Result<Content, String>;

/// Builds `keys` in one wave. `served` stands for each other Bundle that they include.
pub async fn build(
    catalog: &Catalog,
    keys: &BTreeSet<Key>,
    served: &BTreeMap<Key, Built>,
    workshop: &mut Workshop,
) -> BTreeMap<Key, Built> {
    let mut trimmed = Catalog::default();
    catalog.list(Kind::Secret, None).for_each(|secret| trimmed.put(secret.clone()));
    let mut refused = BTreeMap::new();
    for bundle in keys.iter().filter_map(|key| catalog.bundle(key)) {
        let mut bundle = Bundle { status: BundleStatus::default(), ..Bundle::clone(bundle) };
        let (own, allowed) = (bundle.metadata.key(), catalog.included_by(&bundle.metadata.key()));
        for include in &mut bundle.spec.includes {
            let Some(key) = include.included_bundle(&bundle.metadata) else { continue };
            let why = match served.get(&key) {
                _ if !allowed.contains(&key) => {
                    format!("Bundle {key} does not exist, is not shared with {}, or is hidden from you", own.namespace)
                }
                None => continue,
                Some(Err(why)) => why.clone(),
                Some(Ok(content)) => {
                    include.local = Some(workshop.add_local(content.files.clone()));
                    continue;
                }
            };
            refused.insert(own.clone(), format!("include {:?}: {why}", include.name));
        }
        trimmed.put(bundle);
    }
    let outcomes = workshop.build_all(trimmed).await.into_iter();
    let built = outcomes.map(|(key, outcome)| {
        let why = refused.remove(&key).or(outcome.problem.map(|problem| problem.message));
        match (why, outcome.built, outcome.files) {
            (None, Some(record), Some(files)) => {
                let (revision, empty_directories) = (record.revision.clone(), record.empty_directories.clone());
                (key, Ok(Content { revision, files, empty_directories }))
            }
            (why, ..) => (key, Err(why.unwrap_or_else(|| "the build did not run".into()))),
        }
    });
    built.collect()
}
