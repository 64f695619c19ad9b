//! Patterns, walks and merges, for [`crate::app::fuzz`].

use std::{collections::BTreeMap, io, sync::Arc};

use serde_json::json;

use super::{Blobs, Entry, Node, NodeKind, ObjectId, Placer, Tree, merge, wildcard};
use crate::{
    model::{limits::Limits, path},
    support::{
        fuzz::{first_line, parts},
        hash::Digest,
        yaml::{self, Value},
    },
};

/// Objects by number. A directory has a line for each entry: its kind's letter, a digit, and its name.
struct Numbered(Vec<Vec<u8>>);

impl Numbered {
    fn get(&self, id: ObjectId) -> &[u8] {
        self.0.get(usize::from(id.0[0])).map_or(&[], Vec::as_slice)
    }
}

impl Blobs for Numbered {
    fn copy(&self, id: ObjectId, to: &mut dyn io::Write) -> io::Result<()> {
        to.write_all(self.get(id))
    }
}

impl Tree for Numbered {
    fn list(&self, directory: ObjectId) -> io::Result<Arc<[Entry]>> {
        let mut entries = BTreeMap::new();
        for line in self.get(directory).split(|byte| *byte == b'\n') {
            let [kind, number, name @ ..] = line else { continue };
            let kind = match kind {
                b'd' => NodeKind::Directory,
                b'l' => NodeKind::Symlink,
                b'm' => NodeKind::Submodule,
                b'x' => NodeKind::Executable,
                _ => NodeKind::File,
            };
            entries.insert(name, Node { kind, id: ObjectId([number % 16; 32]) });
        }
        Ok(entries.into_iter().map(|(name, node)| Entry { name: name.into(), node }).collect())
    }

    fn known(&self, _: ObjectId) -> Option<(Digest, u64)> {
        None
    }

    fn measure(&self, blob: ObjectId) -> io::Result<(Digest, u64)> {
        Digest::of_reader(self.get(blob))
    }
}

/// Places an include. The first part has a line each for `fromPath`, `toPath` and `select`, then
/// `ignore`. The others are the objects of the tree, from the root.
pub fn tree(input: &[u8]) {
    let mut parts = parts(input);
    let (from, rest) = first_line(parts.next().unwrap_or_default());
    let (to, rest) = first_line(rest);
    let (select, ignore) = first_line(rest);
    let [from, to, select, ignore] = [from, to, select, ignore].map(String::from_utf8_lossy);
    let escaped: String = select.chars().flat_map(|character| ['\\', character]).collect();
    assert!(wildcard(&escaped, &select) && wildcard(&format!("*{escaped}*"), &format!("{from}{select}{to}")));

    let select: Vec<&str> = select.split_terminator(',').collect();
    let include = json!({"name": "i", "fromPath": from, "toPath": to, "select": select, "ignore": ignore});
    let include = serde_json::from_value(include).unwrap();
    let limits = Limits { max_files: 64, ..Limits::default() };
    let (tree, root): (Arc<dyn Tree>, _) = (Arc::new(Numbered(parts.map(<[u8]>::to_vec).collect())), ObjectId([0; 32]));
    let place = |explain| Placer::new(&include, &limits, explain)?.place_tree(&tree, root);
    let Ok((placed, probes)) = place(false) else { return };
    assert!(probes.hold_for(&*tree, root));
    assert_eq!(place(true).unwrap().0.checksum, placed.checksum);
    assert!(placed.files.len() <= limits.max_files && placed.files.is_sorted_by(|a, b| a.path < b.path));
    for file in placed.files.iter() {
        assert_eq!(path::clean(&file.path).as_deref(), Ok(&*file.path));
        assert!(placed.files.iter().all(|other| path::below(&other.path, &file.path).is_none()));
    }
}

/// A merge can be read again, stays as it is when merged with nothing, and has the later file's values.
pub fn merge(earlier: &[u8], later: &[u8]) {
    let (Ok(earlier), Ok(later)) = (merge::read("v.yaml", earlier), merge::read("v.yaml", later)) else { return };
    for (earlier, later) in [(&earlier, &later), (&later, &earlier)] {
        let text = merge::merge(earlier, later);
        let merged = merge::read("v.yaml", text.as_bytes()).unwrap_or_else(|why| panic!("{text:?} {why}"));
        assert_eq!(merge::merge(&merged, &[]), text);
        // `yes` and `true` are one key, and maps are merged.
        let is_kept = |field: &&yaml::Field| {
            let is_boolean = field.key.as_bool().is_some() || matches!(&*field.key.text, "true" | "false");
            !is_boolean && !matches!(field.value.value, Value::Map(_))
        };
        for field in later.iter().filter(is_kept) {
            let found = merged.iter().find(|found| found.key.text == field.key.text);
            assert_eq!(found.map(|found| found.value.to_json()), Some(field.value.to_json()), "{text:?}");
        }
    }
}
