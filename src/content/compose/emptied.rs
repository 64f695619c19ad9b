//! The directories that stay although they hold no file.
//!
//! An applier takes a missing path for a mistake and prunes nothing, so the directory of an
//! `optional` include must outlast its last file.

use std::collections::BTreeSet;

use super::{Error, File, Part, files_below};
use crate::model::{Include, path};

/// They are listed in the Bundle's status.
const MAX_BYTES: usize = 64 << 10;

/// Sorted, with each parent that is empty too. `files` is what the parts give together.
pub fn empty_directories(parts: &[Part<'_>], files: &[File]) -> Result<Vec<String>, Error> {
    let (mut found, mut bytes) = (BTreeSet::new(), 0);
    let places = parts.iter().flat_map(|part| directories_of(part).into_iter().flatten());
    for place in places.filter(|place| path::defect(place).is_none()) {
        let steps = || path::ancestors(&place).chain([&*place]);
        if steps().any(|step| files.binary_search_by(|file| (*file.path).cmp(step)).is_ok()) {
            continue;
        }
        for directory in steps().filter(|directory| files_below(files, directory).is_empty()) {
            bytes += if found.insert(directory.to_owned()) { directory.len() } else { 0 };
        }
        if bytes > MAX_BYTES {
            let why = "the paths of the empty directories pass 64 KiB; remove optional includes that give no file";
            return Err(Error::Limit(why.into()));
        }
    }
    Ok(found.into_iter().collect())
}

/// Its own place if it gave nothing, those of its `kustomize`, and the places of its source's empty directories.
fn directories_of(part: &Part<'_>) -> Option<Vec<String>> {
    let include = part.include;
    let (from, to) = (path::clean(&include.from_path).ok()?, path::clean(&include.to_path).ok()?);
    let built: Vec<String> = include.kustomize.iter().filter_map(|directory| path::clean(directory).ok()).collect();
    let is_taken = |relative: &&str| {
        !include.unpack
            && (built.is_empty() || built.iter().any(|it| it == relative || path::below(relative, it).is_some()))
    };
    let inherited = part.empty_in_source.iter().filter_map(|directory| path::below(directory, &from)).filter(is_taken);
    let gone = built.iter().map(String::as_str).filter(|_| include.optional);
    let own = own_directory(include, &to).filter(|_| include.optional && part.files.is_empty());
    Some(inherited.chain(gone).map(|relative| path::join(&to, relative)).chain(own.map(str::to_owned)).collect())
}

fn own_directory<'a>(include: &Include, to: &'a str) -> Option<&'a str> {
    // What `fromPath` named is gone, so only the spelling tells a file from a directory.
    let has_extension = |path: &str| std::path::Path::new(path::file_name(path)).extension().is_some();
    let is_file = !include.unpack && has_extension(&include.from_path) && has_extension(&include.to_path);
    if is_file { path::ancestors(to).last() } else { Some(to) }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::content::compose::testing::{file, listing};

    fn kept(from: &str, to: &str, empty_in_source: &[String], others: &[&str]) -> Result<Vec<String>, Error> {
        let include = json!({"name": "i", "fromPath": from, "toPath": to, "optional": true});
        let part = Part { include: &serde_json::from_value(include).unwrap(), files: &listing([]), empty_in_source };
        empty_directories(&[part], &listing(others.iter().map(|path| file(path, ""))))
    }

    #[test]
    fn only_a_directory_that_would_vanish_is_listed() {
        for (from, to, others, expected) in [
            ("x", "a/b", &["a/b-c", "a/b.yaml", "a/bc/d"][..], &["a/b"][..]),
            ("x", "a/b", &[], &["a", "a/b"]),
            ("x", "a/b", &["a/b-c", "a/b/c/d"], &[]),
            ("x", "a/b", &["a/b"], &[]),
            ("x", "a/b", &["a"], &[]),
            ("x", "/", &[], &[]),
            ("x.yaml", "a/y.yaml", &[], &["a"]),
            ("x.yaml", "y.yaml", &[], &[]),
            ("conf.d", "conf.d/", &[], &["conf.d"]),
            ("x", "example.com", &[], &["example.com"]),
        ] {
            assert_eq!(kept(from, to, &[], others).unwrap(), expected, "{to} beside {others:?}");
        }
    }

    #[test]
    fn those_of_an_included_bundle_move_with_it_up_to_a_limit() {
        assert_eq!(kept("x", "a", &["x/in".into(), "xy/out".into()], &[]).unwrap(), ["a", "a/in"]);
        let many: Vec<String> = (0..1000).map(|n| format!("{n:0100}")).collect();
        assert!(matches!(kept("", "", &many, &[]), Err(Error::Limit(_))));
    }
}
