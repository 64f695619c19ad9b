//! Where files come from. Each kind of source is a [`Source`], and the bundler sees only that.

mod directory;
pub mod flux;
pub mod git;
pub mod included;
mod input;
mod local;
mod snapshot;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use futures_util::{
    FutureExt,
    future::{BoxFuture, pending, select_all},
};

pub use included::IncludedFiles;
pub use input::{Available, Input, Problem, Severity};
pub use local::LocalFiles;
pub use snapshot::Snapshot;

use crate::{
    model::{Include, IncludeSource, Key, LikeFlux, Metadata, Secret},
    support::hash::Digest,
};

/// Someone who wants the files of some includes.
#[derive(Clone, Copy)]
pub struct User<'a> {
    pub metadata: &'a Metadata,
    pub includes: &'a [Include],
    pub like_flux: Option<&'a LikeFlux>,
    /// It has never published, so it must not start from a fetch that is a whole interval old.
    pub is_new: bool,
    /// It reads no file.
    pub finds_directories: bool,
}

/// Finds a Secret that an include names. An error completes a sentence about it.
pub type Secrets<'a> = &'a dyn Fn(&Key) -> Result<Arc<Secret>, String>;

/// Stands for a fetch that was asked for: what is fetched, how many of its fetches must have ended, and for whom.
pub type Ticket = (Digest, u64, Key);

/// One kind of source. No method blocks, and only [`Source::next_fetched`] waits.
pub trait Source: Send + Sync {
    /// What the user's include at `index` gets now, or nothing if that is not of this kind.
    fn input(&self, user: User<'_>, index: usize) -> Option<Input>;

    /// Keeps the user's includes of this kind current, in place of those that it had. Without an
    /// `interval`, it is suspended.
    fn follow(&mut self, _user: User<'_>, _interval: Option<Duration>, _secrets: Secrets<'_>) {}

    fn forget(&mut self, _user: &Key) {}

    /// Everyone who follows something that one of `users` does, so that one commit can reach both.
    fn sharing_with(&self, _users: &BTreeSet<Key>) -> Vec<Key> {
        Vec::new()
    }

    /// Asks for a fetch of each of the user's includes.
    fn refresh(&mut self, _user: &Key) -> Vec<Ticket> {
        Vec::new()
    }

    /// False for a ticket of another source.
    fn is_fetching(&self, _ticket: &Ticket) -> bool {
        false
    }

    /// Fetches afresh whatever of the user's a build has found damaged. False if there is nothing.
    fn heal(&mut self, _user: &Key) -> bool {
        false
    }

    /// Runs the fetches. When one ends, inputs change, and this returns the users concerned. Cancel safe.
    fn next_fetched(&mut self) -> BoxFuture<'_, Vec<Key>> {
        pending().boxed()
    }
}

/// Every kind of source, as one.
pub struct Sources {
    pub git: git::Remotes,
    pub flux: flux::FluxArtifacts,
    pub local: LocalFiles,
}

impl Sources {
    fn all(&self) -> [&dyn Source; 3] {
        [&self.git, &self.flux, &self.local]
    }

    fn all_mut(&mut self) -> [&mut dyn Source; 3] {
        [&mut self.git, &mut self.flux, &mut self.local]
    }

    /// An input for each include, but for those that name another user.
    pub fn inputs(&self, user: User<'_>) -> Vec<Option<Input>> {
        (0..user.includes.len()).map(|index| self.input(user, index)).collect()
    }
}

impl Source for Sources {
    fn input(&self, user: User<'_>, index: usize) -> Option<Input> {
        match user.includes.get(index)?.source()? {
            IncludeSource::Git(_) => self.git.input(user, index),
            IncludeSource::Flux(_) => self.flux.input(user, index),
            IncludeSource::Local(_) => self.local.input(user, index),
            IncludeSource::Bundle(_) => None,
        }
    }

    fn follow(&mut self, user: User<'_>, interval: Option<Duration>, secrets: Secrets<'_>) {
        self.all_mut().into_iter().for_each(|source| source.follow(user, interval, secrets));
    }

    fn forget(&mut self, user: &Key) {
        self.all_mut().into_iter().for_each(|source| source.forget(user));
    }

    fn sharing_with(&self, users: &BTreeSet<Key>) -> Vec<Key> {
        self.all().into_iter().flat_map(|source| source.sharing_with(users)).collect()
    }

    fn refresh(&mut self, user: &Key) -> Vec<Ticket> {
        self.all_mut().into_iter().flat_map(|source| source.refresh(user)).collect()
    }

    fn is_fetching(&self, ticket: &Ticket) -> bool {
        self.all().iter().any(|source| source.is_fetching(ticket))
    }

    fn heal(&mut self, user: &Key) -> bool {
        self.all_mut().map(|source| source.heal(user)).contains(&true)
    }

    fn next_fetched(&mut self) -> BoxFuture<'_, Vec<Key>> {
        select_all(self.all_mut().map(Source::next_fetched)).map(|(users, ..)| users).boxed()
    }
}
