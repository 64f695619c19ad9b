//! Lays the includes over one another, and settles what they have at the same path.

use std::{collections::BTreeMap, sync::Arc};

use super::{Blob, Error, File, Listing, merge};
use crate::{
    model::{Include, LikeFluxKind, OnConflict, limits::Limits, path},
    support::cancel::Cancel,
};

/// Merging reads both files into memory.
const MAX_MERGE_SIZE: u64 = 16 << 20;
/// The results stay in memory, and aliases can make a large one of a small file.
const MAX_MERGED_SIZE: u64 = 64 << 20;

pub struct Part<'a> {
    pub include: &'a Include,
    pub files: &'a Listing,
    /// The empty directories of the Bundle that it includes.
    pub empty_in_source: &'a [String],
}

pub fn combine(
    parts: &[Part<'_>],
    like_flux: Option<LikeFluxKind>,
    limits: &Limits,
    cancel: &Cancel,
) -> Result<Listing, Error> {
    let files = match parts {
        [only] if only.include.on_conflict != OnConflict::Merge => only.files.clone(),
        _ => overlay(parts, like_flux, limits, cancel)?,
    };
    // Only under `likeFlux` can an include that is not optional give nothing.
    if parts.iter().all(|part| part.files.is_empty()) && parts.iter().any(|part| !part.include.optional) {
        return Err(Error::Invalid("every file is ignored; change the rules, or set optional: true".into()));
    }
    limits.check_content(files.len(), files.iter().map(|file| file.blob.size).sum()).map_err(Error::Limit)?;
    Ok(files)
}

fn overlay(
    parts: &[Part<'_>],
    like_flux: Option<LikeFluxKind>,
    limits: &Limits,
    cancel: &Cancel,
) -> Result<Listing, Error> {
    let mut result: BTreeMap<Arc<str>, (File, &str)> = BTreeMap::new();
    let mut merged_size = 0;
    for Part { include, files, .. } in parts {
        let mut met_a_file = false;
        for file in files.iter() {
            let settled = match result.get(&file.path) {
                None => file.clone(),
                Some((earlier, owner)) => {
                    met_a_file = true;
                    cancel.check()?;
                    settle(earlier, owner, file, include, cancel)?
                }
            };
            merged_size += if settled.blob.digest == file.blob.digest { 0 } else { settled.blob.size };
            if merged_size > MAX_MERGED_SIZE {
                return Err(Error::Limit(format!(
                    "{:?} takes the merged files past 64 MiB; merge fewer, or use Overwrite",
                    file.path
                )));
            }
            result.insert(file.path.clone(), (settled, &include.name));
        }
        let may_miss = include.optional || like_flux == Some(LikeFluxKind::ArtifactGenerator);
        if include.on_conflict == OnConflict::Merge && !met_a_file && !may_miss {
            let example = files.first().map(|file| format!(", such as {:?}", file.path)).unwrap_or_default();
            return Err(Error::Invalid(format!(
                "include {:?} has onConflict: Merge, but no earlier include has a file at any of its paths{example}; correct toPath, or set optional: true",
                include.name
            )));
        }
        limits.check_content(result.len(), 0).map_err(Error::Limit)?;
    }
    for (below, (_, directory_owner)) in &result {
        if let Some((file, file_owner)) = path::ancestors(below).find_map(|ancestor| result.get(ancestor)) {
            return Err(Error::Invalid(format!(
                "{:?} is a file in include {file_owner:?} and a directory in include {directory_owner:?}; move one with toPath, or ignore it",
                file.path
            )));
        }
    }
    Ok(result.into_values().map(|(file, _)| file).collect())
}

fn settle(earlier: &File, owner: &str, later: &File, include: &Include, cancel: &Cancel) -> Result<File, Error> {
    let same_bytes = earlier.blob.digest == later.blob.digest;
    let clash = |detail: &str| {
        Error::Invalid(format!("includes {owner:?} and {:?} both have {:?}, {detail}", include.name, later.path))
    };
    match include.on_conflict {
        _ if same_bytes && earlier.executable == later.executable => Ok(later.clone()),
        OnConflict::Overwrite => Ok(later.clone()),
        OnConflict::Fail => {
            let what = if same_bytes { "modes" } else { "content" };
            Err(clash(&format!("with different {what}; move one with toPath, or set onConflict on the later")))
        }
        OnConflict::Merge => {
            let read = |file: &File, name: &str| {
                let parsed = match file.blob.size {
                    0..=MAX_MERGE_SIZE => merge::read(&file.path, &file.blob.read()?),
                    _ => Err("is larger than 16 MiB".to_owned()),
                };
                parsed.map_err(|why| {
                    clash(&format!("which cannot be merged: the one in {name:?} {why}; ignore it, or use Overwrite"))
                })
            };
            let readable = [&earlier.blob, &later.blob].into_iter().filter(|blob| blob.size <= MAX_MERGE_SIZE);
            let _room = merge::reserve(readable, cancel)?;
            let merged = merge::merge(&read(earlier, owner)?, &read(later, &include.name)?);
            Ok(File { blob: Blob::inline(merged), ..later.clone() })
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::content::compose::testing::{file, listing};

    fn combined(first: Vec<File>, on_conflict: &str, second: Vec<File>) -> Result<Vec<(String, String)>, String> {
        let include =
            |name, rule| serde_json::from_value(serde_json::json!({"name": name, "onConflict": rule})).unwrap();
        let (a, b) = (include("a", "Fail"), include("b", on_conflict));
        let (first, second) = (listing(first), listing(second));
        let parts = [(&a, &first), (&b, &second)].map(|(include, files)| Part { include, files, empty_in_source: &[] });
        let files = combine(&parts, None, &Limits::default(), &Cancel::default()).map_err(|error| error.to_string())?;
        Ok(files.iter().map(|f| (f.path.to_string(), String::from_utf8(f.blob.read().unwrap()).unwrap())).collect())
    }

    #[test]
    fn equal_files_do_not_clash_but_different_bytes_or_modes_do() {
        assert_eq!(combined(vec![file("x", "1")], "Fail", vec![file("x", "1")]).unwrap().len(), 1);
        for later in [file("x", "2"), File { executable: true, ..file("x", "1") }] {
            let error = combined(vec![file("x", "1")], "Fail", vec![later]).unwrap_err();
            assert!(error.contains(r#"includes "a" and "b" both have "x""#), "{error}");
        }
    }

    #[test]
    fn overwrite_keeps_the_later_file_but_never_replaces_a_directory() {
        assert_eq!(combined(vec![file("x", "1")], "Overwrite", vec![file("x", "2")]).unwrap()[0].1, "2");
        let error = combined(vec![file("x/y", "1"), file("x-", "")], "Overwrite", vec![file("x", "2")]).unwrap_err();
        assert!(error.contains(r#""x" is a file in include "b" and a directory in include "a""#), "{error}");
    }

    #[test]
    fn merge_must_meet_a_file_and_that_must_be_a_map() {
        let error = combined(vec![file("v.yaml", "a: 1")], "Merge", vec![file("w.yaml", "b: 1")]).unwrap_err();
        assert!(error.contains("no earlier include has a file"), "{error}");
        for (path, text) in
            [("v.yaml", "- 1"), ("v.yaml", "a: 1\n---\nb: 2"), ("README.md", "# Title"), ("v.json", "{}")]
        {
            let error = combined(vec![file(path, "a: 1")], "Merge", vec![file(path, text)]).unwrap_err();
            assert!(error.contains("cannot be merged"), "{error}");
        }
    }
}
