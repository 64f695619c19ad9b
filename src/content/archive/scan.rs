//! Goes through a tar, whoever made it, within the limits.

use std::{
    io::{self, Read, Write},
    sync::Arc,
};

use super::runs::BLOCK;
use crate::{
    model::{
        limits::{Limits, format_size},
        path,
    },
    support::hash::{BulkHasher, Digest},
};

#[derive(Debug, thiserror::Error)]
pub enum UnpackError {
    #[error("{0}")]
    Invalid(String),
    #[error("the artifact has {0}")]
    Limit(String),
    #[error("cannot unpack the artifact: {0}")]
    Io(#[from] io::Error),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Links {
    Skip,
    Refuse,
}

/// A regular file in a tar.
pub struct Member {
    pub path: Arc<str>,
    pub executable: bool,
    pub digest: Digest,
    pub size: u64,
    /// Where its bytes start in the tar.
    pub position: u64,
}

/// Holds tars to the limits together.
pub struct Scanner<'a> {
    limits: &'a Limits,
    links: Links,
    /// The bytes of tar that may be read in all, and that have been.
    allowance: u64,
    spent: u64,
    files: usize,
    file_bytes: u64,
    path_bytes: usize,
}

impl<'a> Scanner<'a> {
    pub fn new(limits: &'a Limits, links: Links) -> Self {
        // Headers, long names and skipped entries cost memory and time too.
        let headers = (limits.max_files as u64).saturating_mul(4096);
        let allowance = limits.max_bundle_size.saturating_add(headers).saturating_add(64 << 10);
        Self { limits, links, allowance, spent: 0, files: 0, file_bytes: 0, path_bytes: 0 }
    }

    /// Counts files that an earlier scan has found.
    pub fn count(&mut self, members: &[Member]) -> Result<(), UnpackError> {
        self.path_bytes += members.iter().map(|member| member.path.len()).sum::<usize>();
        self.limits.check_paths(self.path_bytes).map_err(UnpackError::Limit)?;
        members.iter().try_for_each(|member| self.count_file(member.size))
    }

    fn count_file(&mut self, size: u64) -> Result<(), UnpackError> {
        (self.files, self.file_bytes) = (self.files + 1, self.file_bytes.saturating_add(size));
        self.limits.check_content(self.files, self.file_bytes).map_err(UnpackError::Limit)
    }

    /// Writes the bytes of each file to `out`. Returns the files, and where the last named entry ends.
    pub(super) fn scan(&mut self, tar: impl Read, out: &mut dyn Write) -> Result<(Vec<Member>, u64), UnpackError> {
        let mut tar = tar.take(self.allowance - self.spent);
        let scanned = self.members(&mut tar, out);
        self.spent = self.allowance - tar.limit();
        // A tar that is cut off between two entries looks whole.
        if tar.limit() == 0 {
            let size = format_size(self.allowance);
            return Err(UnpackError::Limit(format!("more than {size} with its headers; raise --max-bundle-size")));
        }
        scanned
    }

    fn members(&mut self, tar: impl Read, out: &mut dyn Write) -> Result<(Vec<Member>, u64), UnpackError> {
        let (mut tar, mut members, mut end) = (tar::Archive::new(tar), Vec::new(), 0);
        let (mut names, mut buffer) = (LongNames::default(), vec![0; 128 << 10]);
        for entry in tar.entries()?.raw(true) {
            let mut entry = entry?;
            let Some(name) = names.name_of(&mut entry)? else { continue };
            let (kind, size, position) = (entry.header().entry_type(), entry.size(), entry.raw_file_position());
            self.path_bytes += name.len();
            self.limits.check_paths(self.path_bytes).map_err(UnpackError::Limit)?;
            self.limits.check_content(0, size).map_err(UnpackError::Limit)?;
            end = position.saturating_add(size.div_ceil(BLOCK).saturating_mul(BLOCK));
            if kind.is_dir() || (kind.is_symlink() && self.links == Links::Skip) {
                continue;
            }
            let path = name.trim_start_matches("./");
            let defect = path::defect(path).or((kind.is_symlink() || kind.is_hard_link()).then_some("is a link"));
            let defect = defect.or((!kind.is_file()).then_some("is not a regular file"));
            if let Some(defect) = defect {
                return Err(UnpackError::Invalid(format!("{path:?} in the archive {defect}")));
            }
            self.count_file(size)?;
            let (mut hasher, mut left) = (BulkHasher::default(), size);
            while left > 0 {
                let chunk = &mut buffer[..left.min(128 << 10) as usize];
                entry.read_exact(chunk)?;
                hasher.update(&*chunk);
                out.write_all(chunk)?;
                left -= chunk.len() as u64;
            }
            let executable = entry.header().mode()? & 0o100 != 0;
            members.push(Member { path: path.into(), executable, digest: hasher.finish(), size, position });
        }
        Ok((members, end))
    }
}

/// Reads the entries that carry the next entry's name. The tar crate would read them too, but
/// into memory whatever their size.
#[derive(Default)]
struct LongNames(Option<Vec<u8>>);

impl LongNames {
    const MAX_SIZE: u64 = 1 << 20;

    /// The entry's name, or nothing if it only describes other entries.
    fn name_of(&mut self, entry: &mut tar::Entry<'_, impl Read>) -> Result<Option<String>, UnpackError> {
        let kind = entry.header().entry_type();
        if kind.is_gnu_longlink() || kind.is_pax_global_extensions() {
            return Ok(None);
        }
        if !kind.is_gnu_longname() && !kind.is_pax_local_extensions() {
            let name = self.0.take().unwrap_or_else(|| entry.header().path_bytes().into_owned());
            return String::from_utf8(name).map(Some).map_err(|error| {
                let name = String::from_utf8_lossy(error.as_bytes());
                UnpackError::Invalid(format!("{name:?} in the archive has a name that is not UTF-8"))
            });
        }
        if entry.size() > Self::MAX_SIZE {
            return Err(UnpackError::Limit("a tar header of more than 1 MiB".into()));
        }
        let mut bytes = Vec::new();
        entry.read_to_end(&mut bytes)?;
        self.0 = if kind.is_gnu_longname() {
            bytes.split(|byte| *byte == 0).next().map(<[u8]>::to_vec)
        } else {
            let mut records = tar::PaxExtensions::new(&bytes).flatten();
            records.find(|record| record.key_bytes() == b"path").map(|record| record.value_bytes().to_vec())
        };
        Ok(None)
    }
}
