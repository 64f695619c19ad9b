//! What a mirror remembers across restarts. It is a cache: if it is lost, the mirror is fetched anew.

use std::{fs, io, path::Path};

use git2::Oid;
use serde::{Deserialize, Serialize};

use crate::{
    model::GitRef,
    source::git::refs::{Target, Targets},
    support::disk::{self, Durability},
};

pub const FILE_NAME: &str = "refs.json";

#[derive(Serialize, Deserialize)]
struct Saved {
    /// The name of the directory of objects.
    objects: String,
    targets: Vec<(GitRef, String, String)>,
}

/// The directory of objects, and where each ref stood.
pub fn load(mirror: &Path) -> Option<(String, Targets)> {
    let saved: Saved = serde_json::from_slice(&fs::read(mirror.join(FILE_NAME)).ok()?).ok()?;
    let target = |(reference, label, id): (GitRef, String, String)| {
        Some((reference, Target { label, id: Oid::from_str(&id).ok()? }))
    };
    Some((saved.objects, saved.targets.into_iter().filter_map(target).collect()))
}

pub fn store(mirror: &Path, objects: &Path, targets: &Targets) -> io::Result<()> {
    let saved = Saved {
        objects: objects.file_name().unwrap_or_default().to_string_lossy().into_owned(),
        targets: targets
            .iter()
            .map(|(reference, to)| (reference.clone(), to.label.clone(), to.id.to_string()))
            .collect(),
    };
    disk::replace(&mirror.join(FILE_NAME), &serde_json::to_vec(&saved)?, Durability::Cached)
}
