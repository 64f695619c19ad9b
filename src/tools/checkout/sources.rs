//! Which of the checkout's files a Kustomization's source holds.
//!
//! A manifest does not say that a source is this very repository, and the one that bootstraps Flux is often in no
//! manifest at all. So a source is taken to be the checkout by its name, by its URL, or by the paths that are read in it.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::{Object, Tree, is_unresolved, tree::is_within};
use crate::{
    cluster::json::{list, text},
    model::{Key, path},
    tools::import::copy,
};

/// Each entry puts a file or a directory of the tree at a path of the artifact. A later one wins.
#[derive(Debug)]
pub struct Artifact(Vec<(String, String)>);

impl Artifact {
    pub fn of(directory: &str) -> Self {
        Self(vec![(String::new(), directory.to_owned())])
    }

    /// Its path in the tree.
    pub fn file(&self, tree: &Tree, path: &str) -> Option<String> {
        let mut candidates = self.0.iter().rev().filter(|(to, _)| is_within(path, to));
        candidates.find_map(|(to, from)| {
            Some(path::join(from, path::below(path, to).unwrap_or_default())).filter(|it| tree.files.contains(it))
        })
    }

    /// The files below a directory, relative to it.
    pub fn below(&self, tree: &Tree, directory: &str) -> Vec<String> {
        let mut found = Vec::new();
        for (to, from) in &self.0 {
            let (prefix, from) = match path::below(to, directory).filter(|_| to != directory) {
                Some(prefix) => (prefix, from.clone()),
                None if is_within(directory, to) => {
                    ("", path::join(from, path::below(directory, to).unwrap_or_default()))
                }
                None => continue,
            };
            found.extend((tree.files.contains(&from) && !prefix.is_empty()).then(|| prefix.to_owned()));
            found.extend(tree.below(&from).filter_map(|file| Some(path::join(prefix, path::below(file, &from)?))));
        }
        found
    }
}

pub enum Unread {
    /// Its source is this checkout, so Flux finds nothing there either.
    Absent(String),
    Unknown(String),
}

/// A source's kind and name. Its namespace is seldom in its own file.
type Name = (String, String);

fn name_of(reference: &Value) -> Name {
    (text(reference, "/kind").to_owned(), text(reference, "/name").to_owned())
}

pub struct Sources<'a> {
    tree: &'a Tree,
    own: BTreeSet<Name>,
    /// The ArtifactGenerators as they are written, by the names of their artifacts.
    generators: BTreeMap<&'a str, Vec<&'a Object>>,
    /// Submodules or included repositories add files that the checkout lacks.
    has_more_files: bool,
}

/// `github.com/me/fleet.git` is `fleet`, whatever mirror or fork it was cloned from.
fn repository_name(url: &str) -> String {
    let last = url.trim_end_matches('/').rsplit(['/', ':']).next().unwrap_or_default();
    last.trim_end_matches(".git").to_lowercase()
}

/// The source and the path of a generator's `copy`.
fn copied<'a>(generator: &'a Object, copy: &'a Value) -> Option<(&'a Value, &'a str)> {
    let (alias, pattern) = text(copy, "/from").strip_prefix('@')?.split_once('/')?;
    Some((list(&generator.spec()["sources"]).find(|source| source["alias"] == alias)?, pattern))
}

impl<'a> Sources<'a> {
    /// `written` has the objects of all files, as they stand there.
    pub fn new(tree: &'a Tree, written: &[&'a Object]) -> Self {
        let remotes: BTreeSet<String> = tree.remotes.iter().map(|url| repository_name(url)).collect();
        let (mut own, mut foreign, mut generators) = (BTreeSet::new(), BTreeSet::new(), BTreeMap::<_, Vec<_>>::new());
        let mut reads = Vec::new();
        for &object in written {
            let spec = object.spec();
            if let Some(url) = spec["url"].as_str().filter(|_| !remotes.is_empty()) {
                let side = if remotes.contains(&repository_name(url)) { &mut own } else { &mut foreign };
                side.insert((object.kind().to_owned(), object.key().name));
            }
            reads.extend(spec["path"].as_str().map(|path| (object, &spec["sourceRef"], path)));
            for artifact in list(&spec["artifacts"]).filter(|_| object.kind() == "ArtifactGenerator") {
                generators.entry(text(artifact, "/name")).or_default().push(object);
                let copies = list(&artifact["copy"]).filter_map(|copy| copied(object, copy));
                reads.extend(copies.map(|(source, pattern)| (object, source, pattern.trim_end_matches('*'))));
            }
        }
        for (reader, source, path) in reads {
            // Many repositories have a `deploy` or an `apps`.
            let tells = |path: &String| !path.is_empty() && (path.contains('/') || !foreign.contains(&name_of(source)));
            if path::clean(path).ok().filter(tells).is_some_and(|path| tree.base_of(&path, &reader.file).is_some()) {
                own.insert(name_of(source));
            }
        }
        let has_more_files = written.iter().any(|it| list(&it.spec()["include"]).len() > 0)
            || tree.roots.iter().any(|root| tree.has(&path::join(root, ".gitmodules")));
        Self { tree, own, generators, has_more_files }
    }

    /// The artifact that a Kustomization reads, and its path in that. `applied` has the cluster's generators so far.
    pub fn locate(&self, applier: &Object, applied: &[Object]) -> Result<(Artifact, String), Unread> {
        let (source, written) = (&applier.spec()["sourceRef"], text(applier.spec(), "/path"));
        let path = path::clean(written).ok().filter(|path| !is_unresolved(path));
        let path =
            path.ok_or_else(|| Unread::Unknown(format!("has the path {written:?}, which cannot be followed")))?;
        let Some((generator, artifact)) = self.generator_of(applier, applied) else {
            return Ok((Artifact::of(&self.base(source, &path, applier)?), path));
        };
        let unknown = || Unread::Unknown(format!("reads an artifact that cannot be made out at {}", generator.place));
        let (copies, mut places) = (Vec::from_iter(list(&artifact["copy"])), Vec::new());
        for (index, copy) in copies.iter().enumerate() {
            let (source, pattern) = copied(generator, copy).ok_or_else(unknown)?;
            for include in copy::includes(copy, pattern, &copies[..index]).map_err(|_| unknown())? {
                let from = include["fromPath"].as_str().ok_or_else(unknown)?;
                let base = self.base(source, from, generator)?;
                places.push((text(&include, "/toPath").to_owned(), path::join(&base, from)));
            }
        }
        let artifact = Artifact(places);
        if artifact.below(self.tree, &path).is_empty() {
            return Err(Unread::Absent(format!("has the path {written:?}, which its artifact lacks")));
        }
        Ok((artifact, path))
    }

    /// One that the cluster has, or else the one whose file is nearest.
    fn generator_of<'b>(&'b self, applier: &Object, applied: &'b [Object]) -> Option<(&'b Object, &'b Value)> {
        let source = Some(&applier.spec()["sourceRef"]).filter(|source| source["kind"] == "ExternalArtifact")?;
        let wanted = Key::new(source["namespace"].as_str().unwrap_or(&applier.key().namespace), text(source, "/name"));
        let with_artifact = |generator: &'b Object| {
            Some((generator, list(&generator.spec()["artifacts"]).find(|it| it["name"] == *wanted.name)?))
        };
        let nearness =
            |it: &&Object| it.file.split('/').zip(applier.file.split('/')).take_while(|(a, b)| a == b).count();
        (applied.iter().filter(|it| it.key().namespace == wanted.namespace).find_map(with_artifact))
            .or_else(|| with_artifact(self.generators.get(&*wanted.name)?.iter().copied().max_by_key(nearness)?))
    }

    /// The directory that is the root of a source, in which `reader` reads `path`.
    fn base(&self, source: &Value, path: &str, reader: &Object) -> Result<String, Unread> {
        let name = name_of(source);
        let (is_own, absent) = (self.own.contains(&name), format!("reads {path:?}, which is not in these files"));
        match self.tree.base_of(path, &reader.file) {
            Some(base) if is_own || name.1 == "flux-system" => Ok(base),
            None if is_own && !self.has_more_files => Err(Unread::Absent(absent)),
            None if is_own || name.1 == "flux-system" => Err(Unread::Unknown(absent)),
            _ => Err(Unread::Unknown(format!("reads {} {}, which is not this checkout", name.0, name.1))),
        }
    }
}
