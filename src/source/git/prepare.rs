//! Does for one include what a commit needs before it can be built.

use std::sync::Arc;

use super::{
    Checkout, Deadline, Head, Repository,
    binding::{Needs, Preparation},
    search::{Found, search},
};
use crate::{
    content::compose::{Probes, Tree},
    model::limits::Limits,
    source::git,
    support::{cancel::Cancel, work},
};

/// Each round follows bases and symlinks one step. After this many, all blobs are fetched.
const MAX_ROUNDS: usize = 32;

/// A commit that is verified, and whose blobs, submodules and LFS objects are fetched, as far as an include asks.
#[derive(Clone)]
pub struct PreparedCommit {
    pub head: Arc<Head>,
    /// Absent if the commit's own objects are all that is needed.
    pub checkout: Option<Arc<Checkout>>,
    /// They spare the next commit a search if the include's files are the same.
    probes: Option<Arc<Probes>>,
}

impl PreparedCommit {
    pub fn plain(head: Arc<Head>) -> Self {
        Self { head, checkout: None, probes: None }
    }

    /// The same for another commit, if the include takes just the same from that. Blocks.
    pub fn carried_to(self, head: Arc<Head>) -> Option<Self> {
        let holds = Arc::ptr_eq(&self.head.objects, &head.objects)
            && !self.is_damaged()
            && self.probes.as_ref()?.hold_for(&*head.objects, head.tree);
        holds.then_some(Self { head, ..self })
    }

    pub fn is_same(&self, other: &Self) -> bool {
        self.head.is_same(&other.head) && Arc::ptr_eq(&self.tree(), &other.tree())
    }

    pub fn tree(&self) -> Arc<dyn Tree> {
        match &self.checkout {
            Some(checkout) => checkout.clone(),
            None => self.head.objects.clone(),
        }
    }

    pub fn is_damaged(&self) -> bool {
        self.head.objects.is_damaged() || self.checkout.as_ref().is_some_and(|checkout| checkout.is_damaged())
    }
}

#[derive(Clone)]
pub struct PrepareFailure {
    pub error: git::Error,
    /// Held so that their mirrors remember what has arrived and what has failed.
    _submodules: Vec<Arc<Repository>>,
}

pub type PrepareResult = Result<PreparedCommit, PrepareFailure>;

pub struct PreparationRun {
    pub repository: Arc<Repository>,
    pub preparation: Arc<Preparation>,
    pub head: Arc<Head>,
    pub limits: Limits,
    /// A user has asked for it, so a submodule that failed is tried at once.
    pub is_requested: bool,
    pub cancel: Cancel,
}

impl PreparationRun {
    pub async fn prepare(self, earlier: Option<PreparedCommit>, deadline: Deadline) -> PrepareResult {
        let mut submodules = Vec::new();
        let prepared = self.check_out(earlier, &mut submodules, deadline).await;
        prepared.map_err(|error| PrepareFailure { error, _submodules: submodules })
    }

    async fn check_out(
        self,
        earlier: Option<PreparedCommit>,
        submodules: &mut Vec<Arc<Repository>>,
        deadline: Deadline,
    ) -> Result<PreparedCommit, git::Error> {
        let Self { preparation, head, .. } = &self;
        // First, so that an untrusted commit cannot send the server anywhere.
        if let Some(trust) = preparation.trust.clone() {
            let (head, earlier) = (head.clone(), earlier.clone());
            let verify = move || trust.verify(&head).map(|()| earlier?.carried_to(head));
            if let Some(carried) = work::blocking(verify).await? {
                return Ok(carried);
            }
        }
        let mut checkout = Checkout::new(self.repository.clone(), head.clone());
        if preparation.submodules {
            checkout.add_submodules(submodules, self.is_requested, deadline).await?;
        }
        let Found { probes, lfs_pointers, .. } = self.fetch_blobs(&checkout, deadline).await?;
        if !lfs_pointers.is_empty() {
            checkout.add_large_files(lfs_pointers, deadline).await?;
        }
        // Builds reuse their work only for the very same tree.
        let same = earlier.and_then(|earlier| earlier.checkout).filter(|old| old.reads_like(&checkout));
        let checkout = (!checkout.is_plain()).then(|| same.unwrap_or_else(|| Arc::new(checkout)));
        Ok(PreparedCommit {
            head: head.clone(),
            checkout,
            probes: probes.filter(|_| !preparation.submodules).map(Arc::new),
        })
    }

    /// Searches until nothing is lacking.
    async fn fetch_blobs(&self, checkout: &Checkout, deadline: Deadline) -> Result<Found, git::Error> {
        let mut rounds = 0;
        loop {
            let needs = if rounds < MAX_ROUNDS { self.preparation.needs } else { Needs::All };
            let (preparation, tree, root) = (self.preparation.clone(), checkout.clone(), self.head.tree);
            let (limits, cancel) = (self.limits, self.cancel.clone());
            let found = work::blocking(move || search(&preparation, needs, tree, root, &limits, &cancel)).await;
            if found.lacking.is_empty() || self.cancel.is_set() {
                return Ok(found);
            }
            checkout.fetch_blobs(&found.lacking, deadline).await?;
            rounds += 1;
        }
    }
}
