//! Lists a checkout on disk. No link is followed, since Flux's artifacts have none.

use std::{
    collections::BTreeSet,
    fs,
    io::{self, Read},
    path::{Path, PathBuf},
};

use super::{Tree, tree::is_within};
use crate::model::{limits::format_size, path};

const MAX_ENTRIES: usize = 500_000;
const MAX_FILE_SIZE: u64 = 64 << 20;

/// The tree of the Git checkouts that hold `paths`, since a Kustomization's path may lead anywhere in its own. What is
/// in no checkout stands alone, and `-` is standard input. Blocks.
pub fn open(paths: &[PathBuf]) -> Result<Tree, String> {
    let working_directory = std::env::current_dir().map(|it| key(&it)).unwrap_or_default();
    let stdin_name = path::join(&working_directory, "<stdin>");
    let (mut files, mut roots, mut named, mut remotes) =
        (BTreeSet::new(), Vec::<String>::new(), Vec::new(), Vec::new());
    let (mut stdin, mut repositories) = (Vec::new(), BTreeSet::new());
    for given in paths {
        let cannot_read = |error: io::Error| format!("cannot read {}: {error}", given.display());
        if given == "-" {
            stdin.extend(read(io::stdin()).map_err(cannot_read)?);
            files.insert(stdin_name.clone());
            named.push(stdin_name.clone());
            continue;
        }
        // A pipe, as from `<(…)`, has no real path.
        let is_pipe = fs::metadata(given).is_ok_and(|it| !it.is_dir() && !it.is_file());
        let real = if is_pipe { std::path::absolute(given) } else { fs::canonicalize(given) }.map_err(cannot_read)?;
        named.push(key(&real));
        let checkout = root_of(&real);
        if let Some(root) = checkout.or(real.is_dir().then_some(&real)).filter(|it| !roots.contains(&key(it))) {
            roots.push(key(root));
            remotes.extend(remotes_of(root));
            list(root, &named, &mut files, &mut repositories)?;
        }
        if real.is_dir() {
            list(&real, &named, &mut files, &mut repositories)?;
        } else {
            files.insert(key(&real));
        }
    }
    let read_file = move |file: &str| {
        let bytes =
            if file == stdin_name { Ok(stdin.clone()) } else { fs::File::open(format!("/{file}")).and_then(read) };
        bytes.map_err(|error| error.to_string())
    };
    let mut tree = Tree::new(files, read_file);
    (tree.roots, tree.named, tree.remotes, tree.working_directory) = (roots, named, remotes, working_directory);
    tree.repositories = repositories;
    Ok(tree)
}

/// The Git checkout that holds a real path.
pub fn root_of(path: &Path) -> Option<&Path> {
    path.ancestors().find(|above| above.join(".git").exists())
}

fn key(path: &Path) -> String {
    path.to_string_lossy().trim_start_matches('/').to_owned()
}

fn read(source: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if source.take(MAX_FILE_SIZE + 1).read_to_end(&mut bytes)? as u64 > MAX_FILE_SIZE {
        return Err(io::Error::other(format!("it is larger than {}; split it", format_size(MAX_FILE_SIZE))));
    }
    Ok(bytes)
}

/// A directory that cannot be listed is an error only below what the user named.
fn list(
    root: &Path,
    named: &[String],
    files: &mut BTreeSet<String>,
    repositories: &mut BTreeSet<String>,
) -> Result<(), String> {
    let (mut pending, mut seen) = (vec![root.to_owned()], 0);
    while let Some(directory) = pending.pop() {
        let entries = match fs::read_dir(&directory) {
            Ok(entries) => entries,
            Err(error) if named.iter().any(|it| is_within(&key(&directory), it)) => {
                return Err(format!("cannot read {}: {error}", directory.display()));
            }
            Err(_) => continue,
        };
        for entry in entries.flatten() {
            seen += 1;
            if seen > MAX_ENTRIES {
                let root = root.display();
                return Err(format!("{root} has more than {MAX_ENTRIES} files; name a checkout that has fewer"));
            }
            match entry.file_type() {
                _ if entry.file_name() == ".git" => drop(repositories.insert(key(&directory))),
                Ok(kind) if kind.is_dir() => pending.push(entry.path()),
                Ok(kind) if kind.is_file() => drop(files.insert(key(&entry.path()))),
                _ => {}
            }
        }
    }
    Ok(())
}

fn remotes_of(root: &Path) -> Vec<String> {
    let file = root.join(".git/config");
    let is_plain = fs::symlink_metadata(&file).is_ok_and(|it| it.is_file());
    let config = is_plain.then(|| fs::File::open(file).and_then(read).ok()).flatten().unwrap_or_default();
    let (mut urls, mut is_remote) = (Vec::new(), false);
    for line in String::from_utf8_lossy(&config).lines().map(str::trim) {
        match line.split_once('=') {
            _ if line.starts_with('[') => is_remote = line.starts_with("[remote"),
            Some((name, url)) if is_remote && name.trim() == "url" => urls.push(url.trim().to_owned()),
            _ => {}
        }
    }
    urls
}
