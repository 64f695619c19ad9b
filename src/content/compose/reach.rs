//! Works out which files `kustomize build` reads. Paths here are relative to the include's `fromPath`.
//!
//! Taking a file too many costs a needless revision, and one too few breaks a build. So every doubt takes more.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    sync::Arc,
};

use super::{Error, File};
use crate::{
    content::kustomization::{self, FILE_NAMES, Usage},
    model::{limits::Limits, path},
    support::{
        budget,
        cancel::Cancel,
        yaml::{self, Cost, Dialect, Node, Value},
    },
};

const MAX_DEPTH: usize = 100;
const MAX_PARSED_SIZE: u64 = 16 << 20;
/// Many references may lead to one file, so they may pass the file limit by this much.
const REFERENCES_PER_FILE: usize = 4;
/// Of a text from the source, in a message.
const MAX_QUOTED: usize = 200;

/// The files that the include would take without `kustomize`, found on demand.
pub trait Files {
    fn file(&mut self, path: &str) -> Result<Lookup, Error>;

    /// None if there is no such directory.
    fn below(&mut self, directory: &str) -> Result<Vec<File>, Error>;

    /// Whether `directory` is behind a symlink, so that in a checkout the reference leads elsewhere than to `place`.
    fn goes_astray(&mut self, _directory: &str, _reference: &str, _place: &str) -> Result<bool, Error> {
        Ok(false)
    }
}

pub enum Lookup {
    File(File),
    /// With the rule that keeps it out.
    Dropped(String),
    Absent,
}

pub enum Reach {
    Only(Vec<File>),
    /// Why it cannot be told what is read.
    Unknown(String),
}

pub struct Follower<'a, F> {
    files: &'a mut F,
    limits: &'a Limits,
    cancel: &'a Cancel,
    taken: BTreeMap<Arc<str>, File>,
    unknown: Option<String>,
    /// The directories whose kustomizations are being followed, outermost first.
    open: Vec<String>,
    followed: BTreeSet<String>,
    references: usize,
}

/// What a file names, or why that cannot be told.
type Named = Result<Vec<(Usage, String)>, String>;

impl<'a, F: Files> Follower<'a, F> {
    pub fn new(files: &'a mut F, limits: &'a Limits, cancel: &'a Cancel) -> Self {
        let (taken, unknown, open, followed, references) = Default::default();
        Self { files, limits, cancel, taken, unknown, open, followed, references }
    }

    /// Takes what building `directory` reads. False if it holds no file.
    pub fn add_root(&mut self, directory: &str) -> Result<bool, Error> {
        if !directory.is_empty() && matches!(self.files.file(directory)?, Lookup::File(_)) {
            return Err(Error::Invalid(format!("kustomize: {directory:?} is a file; name its directory")));
        }
        if self.follow_directory(directory)? {
            return Ok(true);
        }
        // Flux generates a kustomization, which lists the outermost ones below as bases.
        let files = self.files.below(directory)?;
        let is_kustomization = |file: &&File| FILE_NAMES.contains(&path::file_name(&file.path));
        let nested: BTreeSet<&str> =
            files.iter().filter(is_kustomization).filter_map(|file| path::ancestors(&file.path).last()).collect();
        for base in nested.iter().filter(|base| !path::ancestors(base).any(|above| nested.contains(above))) {
            self.follow_directory(base)?;
        }
        files.iter().try_for_each(|file| self.take(file))?;
        Ok(!files.is_empty())
    }

    pub fn finish(self) -> Reach {
        self.unknown.map_or_else(|| Reach::Only(self.taken.into_values().collect()), Reach::Unknown)
    }

    fn take(&mut self, file: &File) -> Result<(), Error> {
        self.taken.insert(file.path.clone(), file.clone());
        self.limits.check_content(self.taken.len(), 0).map_err(Error::Limit)
    }

    /// False if it has no kustomization.
    fn follow_directory(&mut self, directory: &str) -> Result<bool, Error> {
        if let Some(start) = self.open.iter().position(|open| open == directory) {
            let steps: Vec<String> = self.open[start..].iter().map(|it| format!("{it:?}")).collect();
            let cycle = steps.join(" -> ");
            return Err(Error::Invalid(format!("the bases form a loop: {cycle} -> {directory:?}; remove one of them")));
        }
        if self.followed.contains(directory) {
            return Ok(true);
        }
        if self.open.len() == MAX_DEPTH {
            return Err(Error::Limit(format!(
                "bases are nested more than {MAX_DEPTH} deep at {directory:?}; flatten them"
            )));
        }
        self.open.push(directory.to_owned());
        // kustomize refuses a directory that has two, and so it must in the artifact.
        for name in FILE_NAMES {
            if let Lookup::File(file) = self.files.file(&path::join(directory, name))? {
                self.followed.insert(directory.to_owned());
                self.take(&file)?;
                let named = self.read(&file, named_by_kustomization)?;
                self.follow_all(directory, &file.path, named)?;
            }
        }
        self.open.pop();
        Ok(self.followed.contains(directory))
    }

    /// The tree of a file is dropped before its references are followed, so that one reservation is held at a time.
    fn read(&self, file: &File, named_by: fn(&[Node]) -> Named) -> Result<Named, Error> {
        if file.blob.size > MAX_PARSED_SIZE {
            return Ok(Err("is larger than 16 MiB".into()));
        }
        let bytes = file.blob.read()?;
        let room = budget::get().reserve_blocking(Cost::of(&bytes), || self.cancel.is_set());
        let _room = room.ok_or_else(|| io::Error::other("cancelled"))?;
        Ok(match yaml::parse_as(Dialect::Kustomize, &bytes) {
            Ok(documents) => named_by(&documents),
            // The parser's message could quote the literals of a secretGenerator.
            Err(error) => Err(format!("cannot be read as YAML at line {}", error.at.map_or(1, |at| at.line))),
        })
    }

    /// `by` is the file that names them.
    fn follow_all(&mut self, directory: &str, by: &str, named: Named) -> Result<(), Error> {
        match named {
            Ok(named) => named.iter().try_for_each(|(usage, text)| self.follow(directory, by, *usage, text)),
            Err(why) => {
                self.unknown.get_or_insert_with(|| format!("{by:?} {why}"));
                Ok(())
            }
        }
    }

    fn follow(&mut self, directory: &str, by: &str, usage: Usage, reference: &str) -> Result<(), Error> {
        self.cancel.check()?;
        self.references += 1;
        self.limits.check_content(self.references / REFERENCES_PER_FILE, 0).map_err(Error::Limit)?;
        let place = path::clean(&path::join(directory, reference)).ok().filter(|_| !reference.starts_with('/'));
        let found = place.as_ref().map_or(Ok(Lookup::Absent), |place| self.files.file(place))?;
        let fault = match (found, &place) {
            (_, Some(place)) if reference.contains("..") && self.files.goes_astray(directory, reference, place)? => {
                "leaves a symlinked directory, and so would lead elsewhere in the artifact; name the real directory"
                    .to_owned()
            }
            (Lookup::File(file), _) => {
                self.take(&file)?;
                if usage == Usage::Plugins {
                    let named = self.read(&file, named_by_plugins)?;
                    self.follow_all(directory, &file.path, named)?;
                }
                return Ok(());
            }
            (Lookup::Absent, Some(place)) if usage == Usage::Resource && self.follow_directory(place)? => return Ok(()),
            (Lookup::Absent, Some(place)) if usage == Usage::Plugins && self.has_kustomization(place)? => {
                return self.follow_all(
                    directory,
                    by,
                    Err(format!("builds its plugins' configurations from {place:?}")),
                );
            }
            _ if kustomization::looks_remote(reference) && usage == Usage::Plugins => {
                return self.follow_all(directory, by, Err("downloads the configuration of a plugin".into()));
            }
            // What is downloaded cannot name a file of the source.
            _ if kustomization::looks_remote(reference) => return Ok(()),
            (Lookup::Dropped(rule), _) => format!("is left out by {rule}; change that rule"),
            (Lookup::Absent, None) => {
                "leaves the include's files; correct it, or give a fromPath that holds both".to_owned()
            }
            (Lookup::Absent, Some(place)) if usage == Usage::Resource => {
                format!("is missing: {place:?} is no file, and has no kustomization; correct it, or add that")
            }
            (Lookup::Absent, Some(place)) => format!("is missing: {place:?} is no file; correct it, or add that"),
        };
        let shown = &reference[..reference.floor_char_boundary(MAX_QUOTED)];
        Err(Error::Invalid(format!("{by:?} names {shown:?}, which {fault}")))
    }

    fn has_kustomization(&mut self, directory: &str) -> Result<bool, Error> {
        for name in FILE_NAMES {
            if matches!(self.files.file(&path::join(directory, name))?, Lookup::File(_)) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// kustomize reads only the first document.
fn named_by_kustomization(documents: &[Node]) -> Named {
    let Some(document) = documents.first() else { return Ok(Vec::new()) };
    if !matches!(document.value, Value::Map(_)) {
        return Err("is not a YAML map".into());
    }
    if kustomization::uses_helm(document) {
        return Err("inflates a Helm chart".into());
    }
    if let Some(name) = kustomization::unknown_field(document) {
        return Err(format!("has the unknown field {:?}", &name[..name.floor_char_boundary(MAX_QUOTED)]));
    }
    named_in(document)
}

fn named_by_plugins(configurations: &[Node]) -> Named {
    let mut named = Vec::new();
    for configuration in configurations {
        if !kustomization::is_built_in(configuration) {
            return Err("configures a plugin that is not built in".into());
        }
        if kustomization::texts(configuration, &["kind"]).any(|kind| kind == "HelmChartInflationGenerator") {
            return Err("inflates a Helm chart".into());
        }
        named.extend(named_in(configuration)?);
    }
    Ok(named)
}

/// With what inline plugins name in their place.
fn named_in(node: &Node) -> Named {
    if has_tag(node) {
        return Err("has a YAML tag".into());
    }
    let mut named = Vec::new();
    for (usage, text) in kustomization::references(node) {
        let is_inline =
            text.contains('\n') || (text.contains("kind") && (text.contains(": ") || text.starts_with('{')));
        match usage {
            Usage::InlinePatch => {}
            Usage::PatchOrInline if is_inline => {}
            Usage::Plugins if is_inline => {
                // Aliases in here are outside the reservation.
                let is_small = budget::get().is_small(Cost::of(text.as_bytes()));
                let documents = is_small.then(|| yaml::parse_as(Dialect::Kustomize, text.as_bytes()).ok()).flatten();
                named.extend(named_by_plugins(&documents.ok_or("has an inline plugin that cannot be read")?)?);
            }
            _ => named.push((usage, text.to_owned())),
        }
    }
    Ok(named)
}

/// One such as `!!binary` makes a path read otherwise than it is written.
fn has_tag(node: &Node) -> bool {
    let is_tagged = |scalar: &yaml::Scalar| scalar.tag.as_deref() == Some("!!binary");
    match &node.value {
        Value::Scalar(scalar) => is_tagged(scalar),
        Value::List(items) => items.iter().any(has_tag),
        Value::Map(fields) => fields.iter().any(|field| is_tagged(&field.key) || has_tag(&field.value)),
    }
}
