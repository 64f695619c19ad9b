//! Artifact files, at `<namespace>/<name>/<digest>.tar.gz`. With a bucket, the disk is its cache.
//!
//! Every function here that is not async blocks.

use std::{
    collections::{HashMap, HashSet},
    fs,
    io::{self, Seek},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use quick_cache::sync::Cache;

use super::{Bucket, Store};
use crate::{
    archive::Written,
    catalog::Catalog,
    disk,
    hash::Digest,
    model::{self, Key, artifact_path},
    work,
};

/// A download from the bucket that has written nothing for this long was left by a crash.
const ABANDONED: Duration = Duration::from_secs(600);

/// Changes when a file is written to or replaced.
#[derive(Clone, Copy, PartialEq)]
struct Fingerprint([u64; 4]);

impl Fingerprint {
    fn of(metadata: &fs::Metadata) -> Self {
        Self([metadata.ino(), metadata.size(), metadata.ctime() as u64, metadata.ctime_nsec() as u64])
    }
}

pub struct Artifacts {
    directory: PathBuf,
    incoming: PathBuf,
    /// The files that are known to match their names, so that each is hashed once.
    verified: Cache<Digest, Fingerprint>,
    bucket: Option<Bucket>,
    /// The retained files that the bucket was found to lack.
    missing: Mutex<HashSet<String>>,
    /// Makes all who want one file from the bucket wait for one download.
    pulls: Cache<String, ()>,
}

impl Artifacts {
    pub fn new(data_dir: &Path, bucket: Option<Bucket>) -> Arc<Self> {
        Arc::new(Self {
            directory: data_dir.join("artifacts"),
            incoming: data_dir.join("incoming"),
            verified: Cache::new(50_000),
            bucket,
            missing: Mutex::default(),
            pulls: Cache::new(64),
        })
    }

    /// Stores what `produce` writes. When this returns, the file survives a power cut, and every
    /// replica can serve it.
    pub fn save(
        &self,
        bundle: &Key,
        produce: impl FnOnce(&mut fs::File) -> io::Result<Written>,
    ) -> io::Result<Written> {
        let directory = self.directory.join(bundle.to_string());
        let is_new = !directory.exists();
        let mut temporary = disk::temporary_file(&directory)?;
        let written = produce(temporary.as_file_mut())?;
        let name = artifact_path(bundle, &written.digest.hex());
        if let Some(bucket) = self.bucket.clone() {
            work::block_on(bucket.upload(name.clone(), temporary.reopen()?))?;
            self.missing.lock().remove(&name);
        }
        temporary.as_file().sync_all()?;
        let file = temporary.persist(self.directory.join(&name))?;
        directory.ancestors().take(if is_new { 4 } else { 1 }).try_for_each(disk::sync)?;
        self.verified.insert(Digest::of(name), Fingerprint::of(&file.metadata()?));
        Ok(written)
    }

    /// The file and its length, if it is on the disk or in the bucket, and matches its digest.
    pub fn open(&self, bundle: &Key, digest: &str) -> io::Result<Option<(fs::File, u64)>> {
        let found = self.open_on_disk(bundle, digest)?;
        let (None, Some(bucket)) = (&found, &self.bucket) else { return Ok(found) };
        let name = artifact_path(bundle, digest);
        self.pulls.get_or_insert_with(&name, || self.pull(bucket, &name, digest))?;
        self.pulls.remove(&name);
        self.open_on_disk(bundle, digest)
    }

    pub fn open_on_disk(&self, bundle: &Key, digest: &str) -> io::Result<Option<(fs::File, u64)>> {
        let name = artifact_path(bundle, digest);
        let mut file = match fs::File::open(self.directory.join(&name)) {
            Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
                return Ok(None);
            }
            opened => opened?,
        };
        let (metadata, id) = (file.metadata()?, Digest::of(&name));
        if self.verified.get(&id) != Some(Fingerprint::of(&metadata)) {
            if Digest::parse(digest) != Some(Digest::of_reader(&file)?.0) {
                tracing::warn!(path = name, "an artifact does not match its digest");
                return Ok(None);
            }
            file.rewind()?;
            self.verified.insert(id, Fingerprint::of(&metadata));
        }
        Ok(Some((file, metadata.len())))
    }

    fn pull(&self, bucket: &Bucket, name: &str, digest: &str) -> io::Result<()> {
        let temporary = disk::temporary_file(&self.incoming)?;
        if work::block_on(bucket.clone().download(name.to_owned(), temporary.reopen()?))? {
            if Digest::parse(digest) == Some(Digest::of_reader(temporary.as_file())?.0) {
                let path = self.directory.join(name);
                path.parent().map(fs::create_dir_all).transpose()?;
                temporary.persist(path)?;
                self.missing.lock().remove(name);
                return Ok(());
            }
            // The leader makes good what the bucket lacks.
            tracing::warn!(path = name, "an artifact in --artifact-store does not match its digest");
            work::block_on(bucket.clone().delete(vec![name.to_owned()]))?;
        }
        self.missing.lock().insert(name.to_owned());
        Ok(())
    }

    fn is_in_bucket(&self, bundle: &Key, digest: &str) -> bool {
        self.bucket.is_some() && !self.missing.lock().contains(&artifact_path(bundle, digest))
    }

    /// A passing error, such as too many open files, is no proof of loss.
    pub fn is_lost(&self, bundle: &Key, digest: &str) -> bool {
        !self.is_in_bucket(bundle, digest) && matches!(self.open_on_disk(bundle, digest), Ok(None))
    }

    /// Whether the file exists, without reading it.
    pub fn exists(&self, bundle: &Key, digest: &str) -> bool {
        self.is_in_bucket(bundle, digest)
            || self.directory.join(artifact_path(bundle, digest)).try_exists().unwrap_or(true)
    }

    /// Removes from the disk what no retained revision names. A download in progress holds its file open.
    pub fn sweep(&self, catalog: &Catalog, is_building: impl Fn(&Key) -> bool) {
        disk::sweep(&self.incoming, ABANDONED, |_| false);
        self.missing.lock().retain(|name| is_retained(catalog, name));
        for namespace in disk::names(&self.directory) {
            let parent = self.directory.join(&namespace);
            for name in disk::names(&parent) {
                let (directory, key) = (parent.join(&name), Key::new(&namespace, name));
                if is_building(&key) {
                    continue;
                }
                disk::sweep(&directory, Duration::ZERO, |file| is_retained(catalog, &format!("{key}/{file}")));
                if catalog.history(&key).is_empty() {
                    let _ = fs::remove_dir(directory);
                }
            }
        }
    }

    /// Uploads what the bucket lacks, and removes from it what is not retained and older than
    /// `grace`, which covers the time between an upload and its commit.
    pub async fn sweep_bucket(self: &Arc<Self>, store: &Store, grace: Duration) -> anyhow::Result<()> {
        let Some(bucket) = &self.bucket else { return Ok(()) };
        let before = store.snapshot();
        let listed: HashMap<String, i64> = bucket.list().await?.into_iter().collect();
        let (this, to, expired) =
            (self.clone(), bucket.clone(), model::now().as_millisecond() - grace.as_millis() as i64);
        let old = work::blocking(move || {
            for (bundle, history) in &before.catalog.histories {
                for record in history {
                    let name = artifact_path(bundle, &record.digest);
                    if listed.contains_key(&name) {
                        this.missing.lock().remove(&name);
                    } else if let Some((file, _)) = this.open_on_disk(bundle, &record.digest)? {
                        work::block_on(to.clone().upload(name, file))?;
                    } else {
                        this.missing.lock().insert(name);
                    }
                }
            }
            let unused =
                listed.into_iter().filter(|(name, time)| *time <= expired && !is_retained(&before.catalog, name));
            io::Result::Ok(unused.map(|(name, _)| name).collect::<Vec<_>>())
        });
        let mut old = old.await?;
        if !old.is_empty() {
            // Asking in a transaction proves that this replica still leads, and has missed nothing.
            let unused = store.write(move |catalog| {
                old.retain(|name| !is_retained(catalog, name));
                Ok::<_, super::Error>(old)
            });
            bucket.clone().delete(unused.await?).await?;
        }
        Ok(())
    }
}

fn is_retained(catalog: &Catalog, path: &str) -> bool {
    let mut parts = path.split('/');
    let Some(bundle) = parts.next().zip(parts.next()).map(|(namespace, name)| Key::new(namespace, name)) else {
        return false;
    };
    catalog.history(&bundle).iter().any(|record| artifact_path(&bundle, &record.digest) == path)
}
