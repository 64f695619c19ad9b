//! What a Bundle's next build can reuse of its last.

use std::sync::Arc;

use quick_cache::Weighter;

use super::record::Content;
use crate::{
    content::compose::Listing,
    model::{Bundle, Key},
    source::{IncludedFiles, Problem, Snapshot, included::GatheredRules},
    store::Written,
};

#[derive(Clone, Default)]
pub struct BuildCache {
    pub gathered: Option<Arc<GatheredRules>>,
    pub taken: Vec<Option<Arc<IncludedFiles>>>,
    pub combined: Option<(Vec<Arc<IncludedFiles>>, Listing)>,
    /// An archive that may not be published yet.
    pub archived: Option<(Content, Written)>,
    /// The files of an artifact that the sources no longer give, by digest.
    pub unpacked: Option<(String, Listing)>,
    /// The spec and the sources that could not be built, and never will be.
    pub failed: Option<(Arc<Bundle>, Vec<Snapshot>, Problem)>,
}

#[derive(Clone)]
pub struct ByFiles;

impl Weighter<Key, BuildCache> for ByFiles {
    fn weight(&self, _: &Key, cache: &BuildCache) -> u64 {
        let taken = cache.taken.iter().flatten().map(|taken| taken.placed.files.len());
        (8 + taken.chain(cache.unpacked.iter().map(|(_, files)| files.len())).sum::<usize>()) as u64
    }
}
