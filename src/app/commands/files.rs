//! The manifests that `-f` names.

use std::{
    collections::BTreeMap,
    fs,
    io::{self, Read},
    path::{Path, PathBuf},
    sync::Arc,
};

use super::{bad_input, options::Namespace};
use crate::{
    model::{
        Object,
        catalog::Catalog,
        git_url::GitUrl,
        limits::format_size,
        manifest::{self, Document},
    },
    support::{clock, hash::random_id, yaml},
};

/// A guard against naming the wrong file; each object has its own, lower limit.
const MAX_FILE_SIZE: u64 = 64 << 20;

#[derive(clap::Args)]
pub struct Files {
    /// A manifest, a directory of them, or - for standard input; may be repeated
    #[arg(short = 'f', long = "filename", value_name = "FILE")]
    pub paths: Vec<PathBuf>,
    /// Also read the directories below a directory
    #[arg(short = 'R', long)]
    pub recursive: bool,
}

pub struct Manifest {
    pub file: String,
    pub document: Document,
}

impl Manifest {
    /// An error found in this document, as `file:line:column: field: message`.
    pub fn refuse(&self, error: &yaml::Error) -> anyhow::Error {
        bad_input(format!("{}:{error}", self.file))
    }
}

impl Files {
    /// Each file's path and bytes.
    pub fn read(&self) -> anyhow::Result<Vec<(PathBuf, Vec<u8>)>> {
        if self.paths.is_empty() {
            return Err(bad_input("name a manifest with -f FILE"));
        }
        let mut files = Vec::new();
        for path in &self.paths {
            self.collect(path, &mut files)
                .map_err(|error| bad_input(format!("cannot read {}: {error}", path.display())))?;
        }
        Ok(files)
    }

    fn collect(&self, path: &Path, files: &mut Vec<(PathBuf, Vec<u8>)>) -> io::Result<()> {
        if path.is_dir() {
            let mut entries = fs::read_dir(path)?.collect::<io::Result<Vec<_>>>()?;
            entries.sort_by_key(fs::DirEntry::file_name);
            for entry in entries.iter().filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b".")) {
                let is_manifest = entry
                    .path()
                    .extension()
                    .is_some_and(|end| ["yaml", "yml", "json"].iter().any(|known| end.eq_ignore_ascii_case(known)));
                if if entry.file_type()?.is_dir() { self.recursive } else { is_manifest } {
                    self.collect(&entry.path(), files)?;
                }
            }
            return Ok(());
        }
        let source: Box<dyn Read> = if path == "-" { Box::new(io::stdin()) } else { Box::new(fs::File::open(path)?) };
        let mut bytes = Vec::new();
        if source.take(MAX_FILE_SIZE + 1).read_to_end(&mut bytes)? as u64 > MAX_FILE_SIZE {
            return Err(io::Error::other(format!("it is larger than {}; split it", format_size(MAX_FILE_SIZE))));
        }
        files.push((if path == "-" { "<stdin>".into() } else { path.to_owned() }, bytes));
        Ok(())
    }

    /// Every object in the files. As in kubectl, each must be in the namespace that `-n` names.
    pub fn load(&self, namespace: &Namespace) -> anyhow::Result<Vec<Manifest>> {
        let manifests = self.load_where(namespace.get(), |_| true)?;
        let is_elsewhere = |manifest: &&Manifest| {
            namespace.given.as_ref().is_some_and(|given| *given != manifest.document.object.metadata().namespace)
        };
        match manifests.iter().find(is_elsewhere) {
            Some(stray) => {
                Err(stray
                    .refuse(&stray.document.error("metadata.namespace", "differs from --namespace; drop one of them")))
            }
            None => Ok(manifests),
        }
    }

    /// Sheaf's objects, from files that may also hold other Kubernetes objects.
    pub fn load_own(&self, namespace: &str) -> anyhow::Result<Vec<Manifest>> {
        self.load_where(namespace, |node| !manifest::is_foreign(node))
    }

    /// The wanted objects in the files, or an error for each bad document.
    pub fn load_where(
        &self,
        namespace: &str,
        mut is_wanted: impl FnMut(&yaml::Node) -> bool,
    ) -> anyhow::Result<Vec<Manifest>> {
        let (mut manifests, mut errors, mut seen) = (Vec::new(), Vec::new(), BTreeMap::new());
        for (path, bytes) in self.read()? {
            let file = path.display().to_string();
            let documents = match manifest::nodes(&bytes) {
                Ok(nodes) => {
                    nodes.into_iter().filter(&mut is_wanted).map(|node| manifest::document(node, namespace)).collect()
                }
                Err(error) => vec![Err(error)],
            };
            for document in documents {
                let checked = document.and_then(|document| {
                    let (id, here) = (document.object.id(), format!("{file}:{}", document.node.at.line));
                    match seen.insert(id.clone(), here) {
                        Some(first) => {
                            Err(document.error("metadata.name", format!("{id} is also at {first}; keep one")))
                        }
                        None => Ok(document),
                    }
                });
                match checked {
                    Ok(mut document) => {
                        anchor_local_paths(&mut document.object, &path);
                        manifests.push(Manifest { file: file.clone(), document });
                    }
                    Err(error) => errors.push(format!("{file}:{error}")),
                }
            }
        }
        if manifests.is_empty() && errors.is_empty() {
            errors.push("the files hold no object; a directory is searched for .yaml, .yml and .json".into());
        }
        if errors.is_empty() { Ok(manifests) } else { Err(bad_input(errors.join("\nerror: "))) }
    }
}

/// A relative repository path is relative to its manifest.
fn anchor_local_paths(object: &mut Object, manifest: &Path) {
    let (own, includes) = match object {
        Object::Bundle(bundle) => (None, &mut Arc::make_mut(bundle).spec.includes),
        Object::BundleSet(set) => {
            let spec = &mut Arc::make_mut(set).spec;
            (spec.git.as_mut(), &mut spec.bundle.spec.includes)
        }
        _ => return,
    };
    for git in includes.iter_mut().filter_map(|include| include.git.as_mut()).chain(own) {
        if let Ok(GitUrl::Local(path)) = GitUrl::parse(&git.url)
            && path.is_relative()
        {
            let joined = manifest.parent().unwrap_or(Path::new("")).join(path);
            git.url = fs::canonicalize(&joined)
                .or_else(|_| std::path::absolute(&joined))
                .unwrap_or(joined)
                .display()
                .to_string();
        }
    }
}

/// The objects as a server would hold them.
pub fn catalog(manifests: &[Manifest]) -> Catalog {
    let mut catalog = Catalog::default();
    for manifest in manifests {
        // Only an object that is being deleted is refused, and none is.
        let _ = catalog.apply(manifest.document.object.clone(), random_id(), clock::now());
    }
    catalog
}
