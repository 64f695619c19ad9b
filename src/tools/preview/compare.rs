//! Renders one directory before and after a change, unless it reads nothing that changes.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{
    Fate, RenderedObject,
    conceal::{Veil, split_name, without_hashes},
};
use crate::{
    bundler::preview::Content,
    cluster::json::text,
    content::{
        compose::{self, File, Files, Follower, Lookup, Reach, files_below},
        write::write_files,
    },
    model::{group_of, limits::Limits, path},
    render::{
        Overlay,
        kustomization::{self, Plan},
        kustomize,
        secrets::{values_of_files, values_of_manifests},
    },
    support::{cancel::Cancel, hash::Digest, mask, work},
};

const PATIENCE: Duration = Duration::from_secs(120);
const MAX_MESSAGE: usize = 2048;

/// How a Consumer or a Kustomization renders the files of its Bundle.
#[derive(Clone, PartialEq)]
pub struct Recipe {
    pub path: String,
    pub overlay: Overlay,
    /// Labels and annotations that Flux sets after kustomize has run.
    pub common_metadata: Value,
}

#[derive(Clone)]
pub struct Side {
    pub recipe: Recipe,
    pub content: Content,
}

pub enum Outcome {
    Same,
    Differs(Difference),
    /// It rendered before, or was not there.
    Breaks(String),
    StaysBroken(String),
    /// Why it cannot be rendered here.
    Unknown(String),
    NoProgram,
}

#[derive(Default)]
pub struct Difference {
    pub shown: Vec<RenderedObject>,
    /// The changed objects that others go by, before and after. They are not concealed.
    pub followed: Vec<[Option<Value>; 2]>,
    pub was_broken: bool,
}

enum Failure {
    Broken(String),
    Unknown(String),
}

type Planned = Result<Option<Plan>, Failure>;

pub struct Renderer {
    pub wanted: PathBuf,
    program: Option<PathBuf>,
    work_dir: PathBuf,
    /// What an error may quote, for each revision.
    values: Mutex<BTreeMap<String, Arc<Vec<String>>>>,
}

impl Renderer {
    pub async fn new(wanted: PathBuf, work_dir: &Path) -> Arc<Self> {
        let work_dir = work_dir.to_owned();
        work::blocking(move || {
            Arc::new(Self { program: kustomize::find(&wanted), wanted, work_dir, values: Mutex::default() })
        })
        .await
    }

    /// A side is absent where there is nothing to apply.
    pub async fn compare(self: &Arc<Self>, old: Option<Side>, new: Option<Side>) -> anyhow::Result<Outcome> {
        let sides = [old.clone(), new.clone()];
        let Some((plans, may_copy)) = work::blocking(move || plan_both(&sides)).await else { return Ok(Outcome::Same) };
        let Some(program) = &self.program else { return Ok(Outcome::NoProgram) };
        let [old_plan, new_plan] = plans;
        // What was never there cannot have been broken.
        let old_plan = if old.as_ref().is_some_and(Side::has_directory) { old_plan } else { Ok(None) };
        let before = self.render(program, old.as_ref(), old_plan).await?;
        let after = self.render(program, new.as_ref(), new_plan).await?;
        let (renderer, is_removed) = (self.clone(), new.is_none());
        let shown = move |message: String| renderer.masked(&message, [&old, &new]);
        work::blocking(move || {
            Ok(match (before, after) {
                (_, Err(Failure::Unknown(why))) | (Err(Failure::Unknown(why)), _) => Outcome::Unknown(shown(why)),
                (Ok(_), Err(Failure::Broken(why))) => Outcome::Breaks(shown(why)),
                (Err(_), Err(Failure::Broken(why))) => Outcome::StaysBroken(shown(why)),
                (Err(Failure::Broken(why)), Ok(_)) if is_removed => Outcome::Unknown(shown(why)),
                (Err(_), Ok(after)) => {
                    Outcome::Differs(Difference { was_broken: true, ..differ(&[], &after, may_copy)? })
                }
                (Ok(before), Ok(after)) => match differ(&before, &after, may_copy)? {
                    difference if difference.shown.is_empty() => Outcome::Same,
                    difference => Outcome::Differs(difference),
                },
            })
        })
        .await
    }

    async fn render(
        &self,
        program: &Path,
        side: Option<&Side>,
        plan: Planned,
    ) -> anyhow::Result<Result<Vec<Value>, Failure>> {
        let (Side { recipe, content }, Plan { files, may_be_empty }) = match (side, plan) {
            (Some(side), Ok(Some(plan))) => (side, plan),
            (_, Err(failure)) => return Ok(Err(failure)),
            _ => return Ok(Ok(Vec::new())),
        };
        let work_dir = self.work_dir.clone();
        let copy = work::blocking(move || {
            let copy = tempfile::tempdir_in(work_dir)?;
            write_files(&files, copy.path(), false, || Ok(())).map(|()| copy)
        });
        let copy = copy.await?;
        let rendered = tokio::time::timeout(PATIENCE, kustomize::build(program, copy.path(), &recipe.path)).await;
        work::blocking(move || drop(copy)).await;
        let may_be_empty =
            may_be_empty || recipe.overlay.is_for_flux || files_below(&content.files, &recipe.path).is_empty();
        Ok(match rendered {
            Err(_) => Err(Failure::Broken("kustomize did not end within two minutes".into())),
            Ok(Err(error @ (kustomize::Error::NotStarted { .. } | kustomize::Error::Io(_)))) => {
                return Err(error.into());
            }
            Ok(Err(error)) => Err(Failure::Broken(error.to_string())),
            Ok(Ok(objects)) if objects.is_empty() && !may_be_empty => {
                Err(Failure::Broken(kustomize::Error::Empty.to_string()))
            }
            Ok(Ok(objects)) => Ok(objects.into_iter().map(|it| with_metadata(it, &recipe.common_metadata)).collect()),
        })
    }

    /// Blocks.
    fn masked(&self, message: &str, sides: [&Option<Side>; 2]) -> String {
        let mut values = BTreeSet::new();
        for Side { recipe, content } in sides.into_iter().flatten() {
            let of_files = || Arc::new(values_of_files(&content.files));
            let known = self.values.lock().entry(content.revision.clone()).or_insert_with(of_files).clone();
            values.extend(
                known.iter().cloned().chain(values_of_manifests(&[json!({"patches": recipe.overlay.patches})])),
            );
        }
        let masked = without_hashes(&mask::masked(message.as_bytes(), 0, &values));
        masked[..masked.floor_char_boundary(MAX_MESSAGE)].to_owned()
    }
}

/// Nothing if both render alike. Otherwise also whether kustomize may copy values between objects. Blocks.
fn plan_both(sides: &[Option<Side>; 2]) -> Option<([Planned; 2], bool)> {
    let has_same_recipe = matches!(sides, [Some(old), Some(new)] if old.recipe == new.recipe);
    if has_same_recipe
        && let [Some(old), Some(new)] = sides.each_ref().map(|side| side.as_ref()?.reads())
        && old == new
    {
        return None;
    }
    let plans = sides.each_ref().map(|side| side.as_ref().map(Side::plan).transpose());
    if has_same_recipe
        && let [Ok(Some(old)), Ok(Some(new))] = &plans
        && fingerprint(&old.files) == fingerprint(&new.files)
    {
        return None;
    }
    let copies = |file: &File| {
        let text = String::from_utf8_lossy(&file.blob.read().unwrap_or_default()).to_lowercase();
        ["\"replacements\"", "\"vars\"", "replacementtransformer"].iter().any(|word| text.contains(word))
    };
    let may_copy = plans.iter().flatten().flatten().any(|plan| plan.files.iter().any(copies));
    Some((plans, may_copy))
}

fn fingerprint(files: &[File]) -> Vec<(Arc<str>, Digest)> {
    files.iter().map(|file| (file.path.clone(), file.blob.digest)).collect()
}

impl Side {
    fn has_directory(&self) -> bool {
        let (Content { files, empty_directories, .. }, path) = (&self.content, &self.recipe.path);
        path.is_empty() || !files_below(files, path).is_empty() || empty_directories.contains(path)
    }

    /// The files that kustomize reads, if that can be told. Only kustomizations are parsed.
    fn reads(&self) -> Option<Vec<(Arc<str>, Digest)>> {
        let (mut files, limits, cancel) = (Listed(&self.content.files), Limits::default(), Cancel::default());
        let mut follower = Follower::new(&mut files, &limits, &cancel);
        follower.add_root(&self.recipe.path).ok()?;
        for component in self.recipe.overlay.components.iter().flatten() {
            follower.add_root(&path::clean(&path::join(&self.recipe.path, component)).ok()?).ok()?;
        }
        let Reach::Only(files) = follower.finish() else { return None };
        Some(fingerprint(&files))
    }

    fn plan(&self) -> Result<Plan, Failure> {
        let Recipe { path, overlay, .. } = &self.recipe;
        if !self.has_directory() {
            return Err(Failure::Broken(format!("the artifact has no directory {path:?}; correct spec.path")));
        }
        kustomization::plan(&self.content.files, path, overlay).map_err(|refusal| match refusal.is_remote {
            true if overlay.is_for_flux => Failure::Unknown(refusal.message),
            _ => Failure::Broken(refusal.message),
        })
    }
}

struct Listed<'a>(&'a [File]);

impl Files for Listed<'_> {
    fn file(&mut self, path: &str) -> Result<Lookup, compose::Error> {
        let found = self.0.binary_search_by(|file| (*file.path).cmp(path));
        Ok(found.map_or(Lookup::Absent, |at| Lookup::File(self.0[at].clone())))
    }

    fn below(&mut self, directory: &str) -> Result<Vec<File>, compose::Error> {
        Ok(files_below(self.0, directory).to_vec())
    }
}

fn with_metadata(mut object: Value, common: &Value) -> Value {
    for field in ["labels", "annotations"].into_iter().filter(|field| common[field].is_object()) {
        json_patch::merge(&mut object, &json!({"metadata": {field: common[field]}}));
    }
    object
}

/// Pairs the objects by name, without a generator's hash. Blocks.
fn differ(before: &[Value], after: &[Value], may_copy: bool) -> anyhow::Result<Difference> {
    let mut pairs = BTreeMap::<_, [Option<&Value>; 2]>::new();
    for (side, objects) in [before, after].into_iter().enumerate() {
        let mut seen = BTreeMap::<_, usize>::new();
        for object in objects {
            let (kind, group) = (text(object, "/kind"), group_of(text(object, "/apiVersion")));
            let identity = (kind, text(object, "/metadata/namespace"), split_name(object).0, group);
            let repeat = *seen.entry(identity).and_modify(|count| *count += 1).or_default();
            pairs.entry((identity, repeat)).or_default()[side] = Some(object);
        }
    }
    let (mut veil, mut difference) = (Veil::of([before, after], may_copy)?, Difference::default());
    for (((kind, namespace, ..), _), [old, new]) in pairs.into_iter().filter(|(_, [old, new])| old != new) {
        let name = new.or(old).map_or("", |object| text(object, "/metadata/name"));
        let object = format!("{} {}", veil.name(kind), path::join(&veil.name(namespace), &veil.name(name)));
        difference.shown.push(RenderedObject { object, change: Fate::of(old, new), patch: veil.patch(old, new)? });
        if ["Kustomization", "ConfigMap", "Secret"].contains(&kind) {
            difference.followed.push([old.cloned(), new.cloned()]);
        }
    }
    Ok(difference)
}
