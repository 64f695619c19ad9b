//! Runs the real kustomize on a private copy of the files that it reads, unless it has seen just those before.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use quick_cache::{Weighter, sync::Cache};
use serde_json::Value;

use super::{Run, TargetError, footprint, secrets, spec};
use crate::{
    content::compose,
    model::{footprint::ObjectNames, path},
    render::{Overlay, kustomization, kustomize},
    support::{hash::Digest, work},
};

/// What kustomize made of a Consumer's files, before the values are substituted.
pub struct Render {
    pub objects: Arc<[Value]>,
    /// Of the objects. It holds no value, so it cannot give away a Secret's.
    pub digest: Digest,
    /// `None` if a name cannot be substituted.
    pub names: Option<ObjectNames>,
    /// A hash of the Consumers and Bundles among the objects, if there are any.
    pub children: Option<String>,
}

/// The objects that kustomize has made lately, as JSON, by a hash of the program and all that it was shown.
pub struct Renders(Cache<Digest, Arc<[u8]>, ByLength>);

#[derive(Clone)]
struct ByLength;

impl Weighter<Digest, Arc<[u8]>> for ByLength {
    fn weight(&self, _: &Digest, json: &Arc<[u8]>) -> u64 {
        json.len() as u64 + 128
    }
}

impl Default for Renders {
    fn default() -> Self {
        Self(Cache::with_weighter(64, 32 << 20, ByLength))
    }
}

#[derive(Debug, thiserror::Error)]
#[error("the agent cannot find {}; install it, or name it with --kustomize", .0.display())]
struct NoProgram(PathBuf);

pub async fn render(run: &Run, kustomize: &Path, renders: &Arc<Renders>) -> Result<Render, TargetError> {
    let (objects, lease) = (secrets::hide_in_render(run, build(run, kustomize, renders)).await?, run.lease.clone());
    let summarize = move || Render {
        digest: Digest::of_parts(objects.iter().map(Value::to_string)),
        names: footprint::names(&lease.claim, &objects),
        children: footprint::children(&lease.claim, &objects),
        objects: objects.into(),
    };
    Ok(work::blocking(summarize).await)
}

/// Empty only where the kustomization says `resources: []`, or an `optional` include has left its directory empty.
async fn build(run: &Run, kustomize: &Path, renders: &Arc<Renders>) -> Result<Vec<Value>, TargetError> {
    let has_no_file = run.files().await?.is_empty();
    let (artifact, overlay, directory) =
        (run.artifact(), Overlay::from(spec(run.consumer())?), path::clean(&run.consumer().spec.path)?);
    let (planned_in, program, earlier) = (directory.clone(), kustomize.to_owned(), renders.clone());
    let look_up = move || {
        let plan = kustomization::plan(&artifact, &planned_in, &overlay)?;
        let found = kustomize::find(&program).ok_or(NoProgram(program))?;
        let version = fs::metadata(&found).map(|it| (it.ino(), it.ctime(), it.ctime_nsec())).ok();
        let key = Digest::of_parts([format!("{version:?}"), planned_in, compose::checksum(&plan.files).hex()]);
        let known = earlier.0.get(&key).and_then(|json| serde_json::from_slice::<Vec<Value>>(&json).ok());
        Ok::<_, TargetError>((plan, found, key, known))
    };
    let (plan, program, key, known) = work::blocking(look_up).await?;
    let objects = match known {
        Some(objects) => objects,
        None => {
            let (scratch, renders) = (run.scratch(plan.files).await?, renders.clone());
            let objects = kustomize::build(&program, &scratch.0, &directory).await?;
            let remember = move || {
                serde_json::to_vec(&objects).into_iter().for_each(|json| renders.0.insert(key, json.into()));
                objects
            };
            work::blocking(remember).await
        }
    };
    if objects.is_empty() && !plan.may_be_empty && !has_no_file {
        return Err(kustomize::Error::Empty.into());
    }
    Ok(objects)
}
