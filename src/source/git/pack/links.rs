//! Checks that packs hold all that their tags, commits and trees name. These read much, so no ordinary fetch makes them.

use std::io;

use git2::{ObjectType, Oid};
use tokio_util::sync::CancellationToken;

use super::{Bases, IndexedPack, Packs, Record, entry::malformed};
use crate::{
    content::compose::NodeKind,
    source::git::objects::{MAX_PARSED_SIZE, Summary, oid, parse_tree},
};

impl IndexedPack {
    pub fn check_links(&self, bases: &Bases, cancel: &CancellationToken) -> io::Result<()> {
        self.index().records().try_for_each(|record| self.packs.check_links(&record, bases, cancel))
    }
}

impl Packs {
    /// Checks every object's bytes and links.
    pub fn verify(&self, bases: &Bases, cancel: &CancellationToken) -> io::Result<()> {
        self.packs.iter().flat_map(|pack| pack.index.records()).try_for_each(|record| {
            self.check_links(&record, bases, cancel)?;
            self.copy(record.id, bases, &mut io::sink())
        })
    }

    /// A commit's parents do not count, since a mirror is shallow. An object that cannot be parsed fails its own builds.
    fn check_links(&self, record: &Record, bases: &Bases, cancel: &CancellationToken) -> io::Result<()> {
        if cancel.is_cancelled() {
            return Err(io::ErrorKind::TimedOut.into());
        }
        if record.kind == ObjectType::Blob || record.size > MAX_PARSED_SIZE {
            return Ok(());
        }
        let mut bytes = Vec::new();
        self.copy(record.id, bases, &mut bytes)?;
        let links: Vec<Oid> = match record.kind {
            ObjectType::Tag => Summary::parse(&bytes).object.into_iter().collect(),
            ObjectType::Commit => Summary::parse(&bytes).tree.into_iter().collect(),
            _ => {
                let entries = parse_tree(&bytes).unwrap_or_default();
                let own = entries.iter().filter(|entry| entry.node.kind != NodeKind::Submodule);
                own.map(|entry| oid(entry.node.id)).collect::<io::Result<_>>()?
            }
        };
        let is_whole = links.into_iter().all(|id| self.find(id).is_some());
        if is_whole { Ok(()) } else { Err(malformed("it lacks an object that its commits need")) }
    }
}
