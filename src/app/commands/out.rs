//! The file that `--out` names. It gets all of its content or none.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use anyhow::Context;
use tempfile::NamedTempFile;

use crate::support::disk;

pub struct Out {
    path: PathBuf,
    pub staged: NamedTempFile,
}

impl Out {
    pub fn stage(path: &Path) -> anyhow::Result<Self> {
        let absolute = std::path::absolute(path)?;
        let beside = absolute.parent().filter(|_| !is_stream(path)).map_or_else(std::env::temp_dir, Path::to_owned);
        let staged = disk::temporary_file(&beside).with_context(|| format!("cannot write {}", path.display()))?;
        Ok(Self { path: path.to_owned(), staged })
    }

    pub fn is_standard_output(&self) -> bool {
        self.path == Path::new("-")
    }

    pub fn finish(self) -> anyhow::Result<()> {
        let finished = if self.is_standard_output() {
            io::copy(&mut self.staged.reopen()?, &mut io::stdout().lock()).map(drop)
        } else if is_stream(&self.path) {
            let opened = fs::File::options().write(true).open(&self.path);
            opened.and_then(|mut stream| io::copy(&mut self.staged.reopen()?, &mut stream)).map(drop)
        } else {
            self.staged.persist(&self.path).map(drop).map_err(io::Error::from)
        };
        finished.with_context(|| format!("cannot write {}", self.path.display()))
    }
}

/// A pipe or a device must be written to, not replaced.
fn is_stream(path: &Path) -> bool {
    path == Path::new("-") || (path.exists() && !path.is_file())
}
