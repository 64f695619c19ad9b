//! Files that a command has at hand: a directory, or a revision that it has downloaded.

use super::{Available, Input, Snapshot, Source, User};
use crate::model::{IncludeSource, LocalId};

#[derive(Clone, Default)]
pub struct LocalFiles(Vec<Snapshot>);

impl LocalFiles {
    /// An include whose `local` is the result gets these files.
    pub fn add(&mut self, files: Snapshot) -> LocalId {
        self.0.push(files);
        LocalId(self.0.len() - 1)
    }
}

impl Source for LocalFiles {
    fn input(&self, user: User<'_>, index: usize) -> Option<Input> {
        let IncludeSource::Local(LocalId(position)) = user.includes.get(index)?.source()? else { return None };
        Some(Ok(Available::new(self.0.get(position)?.clone(), None)))
    }
}
