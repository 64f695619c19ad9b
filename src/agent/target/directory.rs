//! Keeps a symlink pointing at one whole revision of the files.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use async_trait::async_trait;

use super::{
    Run, Target, TargetError,
    links::{Links, Obstacle, Owner},
};
use crate::{
    agent::run::write_files,
    client::Client,
    compose::File,
    hash::Digest,
    model::{Consumer, Key, path, validate},
    work,
};

pub struct Directory {
    links: Arc<Links>,
    client: Client,
}

impl Directory {
    pub fn new(root: PathBuf, client: Client) -> Self {
        Self { links: Arc::new(Links::new(root)), client }
    }

    pub async fn is_missing(&self, consumer: &Consumer) -> bool {
        let (links, Some(owner)) = (self.links.clone(), Owner::of(consumer)) else { return false };
        work::blocking(move || links.current(&owner).is_none_or(|directory| !directory.exists())).await
    }

    /// Whether the Consumer that made a link still exists and still wants it.
    async fn is_wanted(&self, owner: &Owner) -> bool {
        let wants_it = |consumer: &Consumer| Owner::of(consumer).as_ref() == Some(owner);
        match self.client.get::<Consumer>(&Key::new(&owner.namespace, &owner.name)).await {
            Ok(consumer) => wants_it(&consumer),
            // If its namespace can be listed, it has moved to another agent.
            Err(error) if error.status() == Some(403) => {
                self.client.list(Some(&owner.namespace)).await.map_or(true, |list| list.items.iter().any(wants_it))
            }
            Err(error) => error.status() != Some(404),
        }
    }
}

impl Owner {
    fn of(consumer: &Consumer) -> Option<Self> {
        let (metadata, path) =
            (&consumer.metadata, validate::directory_path(&consumer.spec.target.directory.as_ref()?.path).ok()?);
        Some(Self {
            namespace: metadata.namespace.clone(),
            name: metadata.name.clone(),
            uid: metadata.uid.clone(),
            path,
        })
    }
}

#[async_trait]
impl Target for Directory {
    async fn apply(&self, run: &Run) -> Result<(), TargetError> {
        let owner = Owner::of(run.consumer()).ok_or("the Consumer has no valid directory target")?;
        let files = run.files()?;
        let mut abandoned = None;
        loop {
            let namespace = &owner.namespace;
            let (links, owner, files, replaces) = (self.links.clone(), owner.clone(), files.clone(), abandoned.clone());
            let published = work::blocking(move || {
                if links.current(&owner).is_some_and(|directory| holds_exactly(&directory, &files)) {
                    return Ok(());
                }
                links.publish(&owner, replaces.as_ref(), |directory| write_files(&files, directory, true))
            });
            match published.await {
                Err(Obstacle::Taken(other)) if abandoned.is_none() && !self.is_wanted(&other).await => {
                    abandoned = Some(other)
                }
                Err(Obstacle::Nested(other)) if !self.is_wanted(&other).await => {
                    let links = self.links.clone();
                    work::blocking(move || links.evict(&other)).await?;
                }
                Err(Obstacle::Taken(other) | Obstacle::Nested(other)) if other.namespace != *namespace => {
                    return Err("the path is in use by another namespace; choose another".into());
                }
                published => return Ok(published?),
            }
        }
    }

    async fn remove(&self, consumer: &Consumer) -> Result<(), TargetError> {
        let (links, uid) = (self.links.clone(), consumer.metadata.uid.clone());
        Ok(work::blocking(move || links.withdraw(&uid)).await?)
    }
}

/// Whether nobody has edited, added or removed a file.
fn holds_exactly(directory: &Path, files: &[File]) -> bool {
    let parents: std::collections::BTreeSet<&str> = files.iter().flat_map(|file| path::ancestors(&file.path)).collect();
    let entries: usize =
        parents.iter().chain([&""]).map(|parent| crate::disk::names(&directory.join(parent)).len()).sum();
    let is_intact = |file: &File| {
        let path = directory.join(&*file.path);
        fs::symlink_metadata(&path)
            .is_ok_and(|found| found.is_file() && (found.permissions().mode() & 0o100 != 0) == file.executable)
            && fs::File::open(path).and_then(Digest::of_reader).is_ok_and(|(digest, _)| digest == file.blob.digest)
    };
    entries == parents.len() + files.len() && files.iter().all(is_intact)
}
