//! The files of a checkout. Each is read when it is first needed.

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
};

use super::{Gap, Object, object::weight};
pub use crate::content::kustomization::FILE_NAMES as KUSTOMIZATION_FILES;
use crate::{
    model::{Duration, manifest::objects_in, path},
    support::yaml::{self, Dialect, Node},
};

/// Bounds what aliases, bases, patches and variables can multiply the files to. A unit is about 64 bytes of an object.
const MAX_WORK: usize = 4_000_000;

type Reader = Rc<dyn Fn(&str) -> Result<Vec<u8>, String>>;
type Documents = Result<Rc<[Node]>, String>;

/// Paths are absolute, without the first `/`.
pub struct Tree {
    pub files: BTreeSet<String>,
    /// The directories that the files were found in.
    pub roots: Vec<String>,
    /// The files and directories that the user named.
    pub named: Vec<String>,
    /// The directories that have a `.git`, as submodules do too.
    pub repositories: BTreeSet<String>,
    /// The URLs of the checkout's remotes.
    pub remotes: Vec<String>,
    /// Paths below this are shown relative to it.
    pub working_directory: String,
    read: Reader,
    manifests: RefCell<BTreeMap<String, Rc<Manifests>>>,
    documents: RefCell<BTreeMap<String, Documents>>,
    work: Cell<usize>,
}

/// What matters in one file.
#[derive(Default)]
pub struct Manifests {
    pub objects: Vec<Object>,
    /// Why it cannot be read, if it may hold Flux's objects.
    pub fault: Option<Gap>,
    /// The directories that the Flux Operator is told to apply.
    pub sync_paths: Vec<String>,
    /// Each `--requeue-dependency`, with its place.
    pub requeues: Vec<(Duration, String)>,
}

impl Tree {
    pub fn new(files: BTreeSet<String>, read: impl Fn(&str) -> Result<Vec<u8>, String> + 'static) -> Self {
        let (roots, named, remotes, working_directory, manifests, documents, work) = Default::default();
        let (repositories, read) = (BTreeSet::new(), Rc::new(read));
        Self { files, roots, named, repositories, remotes, working_directory, read, manifests, documents, work }
    }

    /// As it would be with these files written.
    pub fn with(&self, written: BTreeMap<String, Vec<u8>>) -> Self {
        let (files, read) = (self.files.iter().chain(written.keys()).cloned().collect(), self.read.clone());
        Self {
            roots: self.roots.clone(),
            named: self.named.clone(),
            repositories: self.repositories.clone(),
            remotes: self.remotes.clone(),
            working_directory: self.working_directory.clone(),
            ..Self::new(files, move |file| written.get(file).cloned().map_or_else(|| read(file), Ok))
        }
    }

    pub fn bytes(&self, file: &str) -> Result<Vec<u8>, String> {
        (self.read)(file).map_err(|why| format!("{}: {why}", self.show(file)))
    }

    /// The innermost Git repository that holds it.
    pub fn repository_of(&self, path: &str) -> Option<&str> {
        self.repositories.iter().rev().find(|repository| is_within(path, repository)).map(String::as_str)
    }

    pub fn below<'a>(&'a self, directory: &str) -> impl Iterator<Item = &'a str> + use<'a> {
        let prefix = if directory.is_empty() { String::new() } else { format!("{directory}/") };
        self.files.range(prefix.clone()..).map(String::as_str).take_while(move |file| file.starts_with(&prefix))
    }

    /// Whether it is a file or a directory.
    pub fn has(&self, path: &str) -> bool {
        self.files.contains(path) || self.below(path).next().is_some()
    }

    /// The directory above `file`, and within the checkout, that has `relative`. The outermost wins.
    pub fn base_of(&self, relative: &str, file: &str) -> Option<String> {
        let above = [""].into_iter().chain(path::ancestors(file));
        let mut inside = above.filter(|base| self.roots.iter().any(|root| is_within(base, root)));
        inside.find(|base| self.has(&path::join(base, relative))).map(str::to_owned)
    }

    pub fn show(&self, file: &str) -> String {
        match path::below(file, &self.working_directory) {
            _ if file == self.working_directory => ".".to_owned(),
            Some(relative) => relative.to_owned(),
            None => format!("/{file}"),
        }
    }

    pub fn place(&self, file: &str, line: usize) -> String {
        format!("{}:{line}", self.show(file))
    }

    /// Whether there is still room for work.
    pub(super) fn spend(&self, work: usize) -> bool {
        self.work.set(self.work.get().saturating_add(work));
        self.work.get() <= MAX_WORK
    }

    /// What was read or built after the room had run out is incomplete.
    pub fn check_work(&self) -> Result<(), String> {
        let advice = "check for bases that repeat each other, and for very large aliases, patches and variables";
        if self.spend(0) { Ok(()) } else { Err(format!("the manifests come to more than can be followed; {advice}")) }
    }

    fn text(&self, file: &str) -> Result<String, String> {
        yaml::text_of(&self.bytes(file)?).map_err(|error| format!("{}:{error}", self.show(file)))
    }

    fn parse(&self, file: &str, text: &str) -> Result<Vec<Node>, String> {
        yaml::parse_text(Dialect::Kustomize, text).map_err(|error| format!("{}:{error}", self.show(file)))
    }

    /// All of a kustomization or a patch.
    pub(super) fn documents(&self, file: &str) -> Documents {
        let read = || Ok(self.parse(file, &self.text(file)?)?.into());
        self.documents.borrow_mut().entry(file.to_owned()).or_insert_with(read).clone()
    }

    pub fn manifests(&self, file: &str) -> Rc<Manifests> {
        self.manifests.borrow_mut().entry(file.to_owned()).or_insert_with(|| Rc::new(self.scan(file))).clone()
    }

    fn scan(&self, file: &str) -> Manifests {
        if !self.spend(0) {
            return Manifests::default();
        }
        let text = match self.text(file) {
            Ok(text) => text,
            Err(why) => return Manifests { fault: Some(Gap::anything(why)), ..Manifests::default() },
        };
        let mut found = Manifests { requeues: self.requeues(file, &text), ..Manifests::default() };
        if !["fluxcd.", "sheaf.dev/", "ConfigMap", "sync:"].iter().any(|word| text.contains(word)) {
            return found;
        }
        match self.parse(file, &text) {
            Ok(documents) => {
                for node in documents.iter().flat_map(objects_in) {
                    found.sync_paths.extend(sync_path(node).map(str::to_owned));
                    found.objects.extend(Object::read(self, file, node).filter(|it| self.spend(weight(&it.value))));
                    let why = Object::defect(node).map(|why| format!("{}: {why}", self.place(file, node.at.line)));
                    found.fault = found.fault.or(why.map(Gap::nothing));
                }
            }
            Err(why) => found.fault = Gap::in_template(why, &text),
        }
        found
    }

    fn requeues(&self, file: &str, text: &str) -> Vec<(Duration, String)> {
        let flags = text.lines().enumerate().filter_map(|(index, line)| {
            let (_, value) = line.split('#').next()?.split_once("--requeue-dependency=")?;
            let value = value.split(|c: char| !c.is_alphanumeric() && c != '.').next()?;
            Some((value.parse().ok()?, self.place(file, index + 1)))
        });
        flags.collect()
    }
}

/// In a FluxInstance, in the HelmRelease of its chart, or in that chart's values.
fn sync_path(node: &Node) -> Option<&str> {
    let is_instance = node.get("kind").and_then(Node::text) == Some("FluxInstance");
    let values = node.get("spec").and_then(|spec| spec.get("values")).unwrap_or(node);
    let instance = if is_instance { node.get("spec") } else { values.get("instance") };
    instance?.get("sync")?.get("path")?.text()
}

pub fn is_within(path: &str, directory: &str) -> bool {
    path == directory || path::below(path, directory).is_some()
}

pub fn parent(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(parent, _)| parent)
}

pub fn is_yaml(file: &str) -> bool {
    file.ends_with(".yaml") || file.ends_with(".yml")
}
