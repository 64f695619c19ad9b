//! Room on the disk that is kept back, so that SQLite can still record that the disk is full.

use std::{fs, io, path::PathBuf};

use rustix::fs::{FallocateFlags, fallocate, statvfs};

use crate::support::work;

/// Twice what the write-ahead log grows to.
const SIZE: u64 = 8 << 20;

pub struct DiskReserve {
    file: PathBuf,
    is_held: bool,
}

impl DiskReserve {
    pub fn new(file: PathBuf) -> Self {
        Self { file, is_held: false }
    }

    /// Allocates the reserve, if the disk has twice that much free.
    pub async fn hold(&mut self) {
        let path = self.file.clone();
        let take = move || -> io::Result<bool> {
            let file = fs::File::options().append(true).create(true).open(&path)?;
            let disk = statvfs(&path)?;
            if disk.f_bavail.saturating_mul(disk.f_frsize) >= 2 * SIZE {
                fallocate(&file, FallocateFlags::empty(), 0, SIZE)?;
            }
            Ok(file.metadata()?.len() == SIZE)
        };
        self.is_held = self.is_held || work::blocking(take).await.unwrap_or_default();
    }

    /// Returns whether there was anything to give up.
    pub async fn release(&mut self) -> bool {
        std::mem::take(&mut self.is_held) && tokio::fs::remove_file(&self.file).await.is_ok()
    }
}
