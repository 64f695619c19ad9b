//! What a Bundle's next build can reuse of its last.

use std::sync::Arc;

use quick_cache::Weighter;

use super::{archiving::Shelved, record::Content};
use crate::{
    content::compose::Listing,
    model::{Bundle, Key, Revision},
    source::{IncludedFiles, Problem, Snapshot, included::GatheredRules},
    store::Written,
};

#[derive(Clone, Default)]
pub struct BuildCache {
    pub gathered: Option<Arc<GatheredRules>>,
    pub taken: Vec<Option<Arc<IncludedFiles>>>,
    pub combined: Option<Combined>,
    /// An archive that may not be published yet.
    pub archived: Option<(Content, Written)>,
    pub shelved: Option<Arc<Shelved>>,
    /// The files of an artifact that the sources no longer give, by digest.
    pub unpacked: Option<(String, Listing)>,
    /// The spec and the sources that could not be built, and never will be.
    pub failed: Option<(Arc<Bundle>, Vec<Snapshot>, Problem)>,
}

#[derive(Clone)]
pub struct Combined {
    pub from: Vec<Arc<IncludedFiles>>,
    pub files: Listing,
    pub revision: String,
}

impl BuildCache {
    pub fn files_of(&self, record: &Revision) -> Option<Listing> {
        let unpacked = self.unpacked.as_ref().filter(|(digest, _)| *digest == record.digest).map(|(_, files)| files);
        let combined = self.combined.as_ref().filter(|it| it.revision == record.revision).map(|it| &it.files);
        unpacked.or(combined).cloned()
    }
}

#[derive(Clone)]
pub struct ByFiles;

impl Weighter<Key, BuildCache> for ByFiles {
    fn weight(&self, _: &Key, cache: &BuildCache) -> u64 {
        let taken = cache.taken.iter().flatten().map(|taken| taken.placed.files.len());
        (8 + taken.chain(cache.unpacked.iter().map(|(_, files)| files.len())).sum::<usize>()) as u64
    }
}
