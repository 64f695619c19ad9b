//! Prints the differences between two revisions.

use super::terminal::{self, abbreviate, one_line};
use crate::model::{
    Change,
    contents::{FileDiff, Omitted},
};

/// How an include moved.
pub fn commits(change: &Change) -> String {
    abbreviate(&match (&change.previous_commit, &change.commit) {
        _ if change.checksum.is_none() => "removed".to_owned(),
        (Some(old), Some(new)) if old != new => format!("{old} -> {new}"),
        (_, new) => new.clone().unwrap_or_else(|| "-".into()),
    })
}

/// As `git diff` does, or with `name_only` as `git diff --name-status`.
pub fn print_files(files: &[FileDiff], name_only: bool) -> anyhow::Result<()> {
    files.iter().try_for_each(|file| terminal::print(if name_only { status(file) } else { unified(file) }))
}

pub fn status(file: &FileDiff) -> String {
    let letter = match (&file.previous_mode, &file.mode) {
        (None, _) => 'A',
        (_, None) => 'D',
        _ => 'M',
    };
    format!("{letter} {}", one_line(&file.path))
}

pub fn unified(file: &FileDiff) -> String {
    let path = one_line(&file.path);
    let side = |mode: &Option<String>, prefix| mode.as_ref().map_or("/dev/null".into(), |_| format!("{prefix}/{path}"));
    let (old, new) = (side(&file.previous_mode, "a"), side(&file.mode, "b"));
    let modes = match (&file.previous_mode, &file.mode) {
        (None, Some(mode)) => format!("\nnew file mode 100{mode}"),
        (Some(mode), None) => format!("\ndeleted file mode 100{mode}"),
        (Some(old), Some(new)) if old != new => format!("\nold mode 100{old}\nnew mode 100{new}"),
        _ => String::new(),
    };
    let body = match (file.omitted, file.patch.strip_suffix('\n')) {
        (Some(Omitted::Binary), _) => format!("\nBinary files {old} and {new} differ"),
        (Some(Omitted::TooLarge), _) => format!("\nFiles {old} and {new} differ, and one is larger than 1 MiB"),
        (None, Some(hunks)) => format!("\n--- {old}\n+++ {new}\n{hunks}"),
        (None, None) => String::new(),
    };
    format!("diff --git a/{path} b/{path}{modes}{body}")
}
