//! What a mirror remembers across restarts. It is a cache: if it is lost, the mirror is fetched anew.

use std::{collections::BTreeMap, fs, io, path::Path};

use git2::Oid;
use serde::{Deserialize, Serialize};

use super::refs::Target;
use crate::{model::GitRef, support::disk};

pub const FILE_NAME: &str = "refs.json";

#[derive(Serialize, Deserialize)]
struct Saved {
    /// The name of the directory of objects.
    objects: String,
    targets: Vec<(GitRef, String, String)>,
}

/// The directory of objects, and where each ref stood.
pub fn load(mirror: &Path) -> Option<(String, BTreeMap<GitRef, Target>)> {
    let saved: Saved = serde_json::from_slice(&fs::read(mirror.join(FILE_NAME)).ok()?).ok()?;
    let target = |(reference, label, id): (GitRef, String, String)| {
        Some((reference, Target { label, id: Oid::from_str(&id).ok()? }))
    };
    Some((saved.objects, saved.targets.into_iter().filter_map(target).collect()))
}

pub fn store(mirror: &Path, objects: &Path, targets: &BTreeMap<GitRef, Target>) -> io::Result<()> {
    let saved = Saved {
        objects: objects.file_name().unwrap_or_default().to_string_lossy().into_owned(),
        targets: targets
            .iter()
            .map(|(reference, to)| (reference.clone(), to.label.clone(), to.id.to_string()))
            .collect(),
    };
    let file = disk::temporary_file(mirror)?;
    fs::write(&file, serde_json::to_vec(&saved)?)?;
    file.persist(mirror.join(FILE_NAME))?;
    Ok(())
}
