//! Which of the checkout's files a Kustomization's source holds.
//!
//! A manifest does not say that a source is this very repository, and the one that bootstraps Flux is often in no
//! manifest at all. So a source is taken to be the checkout by its name, by its URL, or by the paths that are read in it.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::{
    Object, Tree, is_unresolved,
    makers::{self, Maker, Makers, Part, copied},
    tree::is_within,
};
use crate::{
    cluster::json::{list, text},
    model::{FluxId, Key, path},
    tools::import::pattern,
};

/// How deep artifacts may be made of each other.
const MAX_DEPTH: usize = 16;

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

    /// The entries of an artifact that has this one's `from` at `to`.
    fn moved(&self, from: &str, to: &str) -> Vec<(String, String)> {
        let rest = |path, directory| path::below(path, directory).unwrap_or_default();
        let entries = self.0.iter().filter_map(|(at, origin)| match is_within(from, at) {
            true => Some((to.to_owned(), path::join(origin, rest(from, at)))),
            false => is_within(at, from).then(|| (path::join(to, rest(at, from)), origin.clone())),
        });
        entries.collect()
    }
}

/// What a Kustomization reads.
pub struct Located {
    pub artifact: Artifact,
    pub path: String,
    /// The sources that the artifact is made of, each with the directory that is its root.
    pub origins: Origins,
}

type Origins = Vec<(FluxId, String)>;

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
    /// The names of the repositories that it was cloned from.
    remotes: BTreeSet<String>,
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
            let searched =
                pattern::searched(spec).and_then(|(source, pattern)| Some((source, pattern.split('{').next()?)));
            reads.extend(searched.map(|(source, path)| (object, source, path)));
            reads.extend(spec["path"].as_str().map(|path| (object, &spec["sourceRef"], path)));
            for artifact in list(&spec["artifacts"]).filter(|_| object.kind() == "ArtifactGenerator") {
                generators.entry(text(artifact, "/name")).or_default().push(object);
                let copies = list(&artifact["copy"]).filter_map(|copy| copied(spec, copy));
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
        Self { tree, own, remotes, generators, has_more_files }
    }

    /// Notes the artifacts that an object of the cluster makes.
    pub fn learn(&self, object: &Object, makers: &mut Makers) {
        let files = makers::searched(object).and_then(|(source, directory)| {
            let artifact = self.open(&source, &directory, object, makers, 0, &mut Vec::new()).ok()?;
            Some(Vec::from_iter(artifact.below(self.tree, &directory).iter().map(|file| path::join(&directory, file))))
        });
        makers.add(self.tree, object, &files.unwrap_or_default());
    }

    /// `makers` has those that the cluster has been given so far.
    pub fn locate(&self, applier: &Object, makers: &Makers) -> Result<Located, Unread> {
        let (source, written) = (makers.source_of(applier), text(applier.spec(), "/path"));
        let path = path::clean(written).ok().filter(|path| !is_unresolved(path));
        let path =
            path.ok_or_else(|| Unread::Unknown(format!("has the path {written:?}, which cannot be followed")))?;
        let (mut origins, maker) = (Vec::new(), makers.of(&source).cloned().or_else(|| self.nearest(&source, applier)));
        let Some(maker) = maker else {
            let artifact = self.open(&source, &path, applier, makers, 0, &mut origins)?;
            return Ok(Located { artifact, path, origins });
        };
        let artifact = match self.assemble(&maker, &path, makers, 0, &mut origins) {
            // As with any source, the path may tell that a Bundle is of this repository.
            Err(Unread::Unknown(_)) if !maker.is_generator() && (path.contains('/') || self.remotes.is_empty()) => {
                Artifact::of(&self.base(&applier.spec()["sourceRef"], &path, applier)?)
            }
            assembled => assembled?,
        };
        if artifact.below(self.tree, &path).is_empty() {
            return Err(Unread::Absent(format!("has the path {written:?}, which its artifact lacks")));
        }
        Ok(Located { artifact, path, origins })
    }

    /// The files of a source in which `reader` reads `path`.
    fn open(
        &self,
        source: &Value,
        path: &str,
        reader: &Object,
        makers: &Makers,
        depth: usize,
        origins: &mut Origins,
    ) -> Result<Artifact, Unread> {
        if let Some(maker) = makers.of(source) {
            return self.assemble(maker, path, makers, depth + 1, origins);
        }
        if let Some(url) = source["url"].as_str() {
            let base = self.tree.base_of(path, &reader.file).filter(|_| self.remotes.contains(&repository_name(url)));
            let why = || Unread::Unknown(format!("reads a repository that is not this checkout, at {}", reader.place));
            return Ok(Artifact::of(&base.ok_or_else(why)?));
        }
        let (base, key) =
            (self.base(source, path, reader)?, Key::new(text(source, "/namespace"), text(source, "/name")));
        origins.extend(
            serde_json::from_value(source["kind"].clone()).ok().map(|kind| (FluxId { kind, key }, base.clone())),
        );
        Ok(Artifact::of(&base))
    }

    fn assemble(
        &self,
        maker: &Maker,
        path: &str,
        makers: &Makers,
        depth: usize,
        origins: &mut Origins,
    ) -> Result<Artifact, Unread> {
        let unknown =
            || Unread::Unknown(format!("reads an artifact that cannot be made out at {}", maker.object.place));
        let parts = maker.parts().filter(|parts| depth < MAX_DEPTH && self.tree.spend(16 * parts.len()));
        let mut places = Vec::new();
        for Part { source, from, to } in parts.ok_or_else(unknown)? {
            let mut open = |path: &str| self.open(&source, path, &maker.object, makers, depth, origins);
            // Of a source that is taken whole, only what is read in it tells where its root is.
            let inner = match path::below(path, &to).filter(|_| from.is_empty()).map(&mut open) {
                Some(Ok(inner)) => inner,
                _ => open(&from)?,
            };
            places.extend(inner.moved(&from, &to));
        }
        Ok(Artifact(places))
    }

    /// For an artifact that nothing in the cluster makes: the generator whose file is nearest.
    fn nearest(&self, source: &Value, applier: &Object) -> Option<Maker> {
        let name = Some(text(source, "/name")).filter(|_| source["kind"] == "ExternalArtifact")?;
        let nearness =
            |it: &&Object| it.file.split('/').zip(applier.file.split('/')).take_while(|(a, b)| a == b).count();
        Maker::of_written(self.generators.get(name)?.iter().copied().max_by_key(nearness)?, name)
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
