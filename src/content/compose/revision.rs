//! The revision formula. It is public: its output for given content never changes.

use super::File;
use crate::{
    model::OnConflict,
    support::hash::{Digest, Hasher},
};

/// The checksum of one include's files, which must be sorted by path.
pub fn checksum(files: &[File]) -> Digest {
    let mut hasher = Hasher::default();
    let mut prefix = [b' '; 69];
    for file in files {
        prefix[..3].copy_from_slice(if file.executable { b"755" } else { b"644" });
        // The slice has exactly the length of a digest in hex, so this cannot fail.
        let _ = hex::encode_to_slice(file.blob.digest.0, &mut prefix[4..68]);
        hasher.update(prefix);
        hasher.update(&*file.path);
        hasher.update([0]);
    }
    hasher.finish()
}

pub fn revision(includes: impl IntoIterator<Item = (Digest, OnConflict)>) -> String {
    let mut sum = Hasher::default();
    let mut prefixes = Vec::new();
    for (checksum, on_conflict) in includes {
        let rule = match on_conflict {
            OnConflict::Fail => "Fail",
            OnConflict::Overwrite => "Overwrite",
            OnConflict::Merge => "Merge",
        };
        let hex = checksum.hex();
        sum.update(format!("{hex} {rule}\0"));
        if prefixes.len() < 6 {
            prefixes.push(hex[..7].to_owned());
        }
    }
    format!("bundle+{}@{}", prefixes.join("."), sum.finish())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::content::compose::testing::{file, listing, proptest_config};

    fn revision_of(files: &[File]) -> String {
        revision([(checksum(&listing(files.to_vec())), OnConflict::Fail)])
    }

    proptest! {
        #![proptest_config(proptest_config(200))]

        #[test]
        fn any_change_of_bytes_path_or_mode_changes_the_revision(
            content in prop::collection::btree_map("[ab /]{1,6}", prop::collection::vec(any::<u8>(), 0..8), 1..12),
            victim in any::<prop::sample::Index>(),
            extra in any::<u8>(),
        ) {
            let files: Vec<File> = content.iter().map(|(path, bytes)| file(path, bytes)).collect();
            let at = victim.index(files.len());
            let original = files[at].clone();
            for changed in [
                file(&original.path, [original.blob.read().unwrap(), vec![extra]].concat()),
                File { path: format!("{}c", original.path).into(), ..original.clone() },
                File { executable: true, ..original.clone() },
            ] {
                let mut edited = files.clone();
                edited[at] = changed;
                prop_assert_ne!(revision_of(&edited), revision_of(&files));
            }
            let mut fewer = files.clone();
            fewer.remove(at);
            prop_assert_ne!(revision_of(&fewer), revision_of(&files));
        }
    }
}
