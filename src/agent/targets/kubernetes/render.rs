//! Runs the real kustomize on a private copy of the artifact.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use serde_json::Value;

use super::{Run, TargetError, footprint, secrets, spec};
use crate::{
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

#[derive(Debug, thiserror::Error)]
#[error("the agent cannot find {}; install it, or name it with --kustomize", .0.display())]
struct NoProgram(PathBuf);

pub async fn render(run: &Run, kustomize: &Path) -> Result<Render, TargetError> {
    let (objects, lease) = (secrets::hide_in_render(run, build(run, kustomize)).await?, run.lease.clone());
    let summarize = move || Render {
        digest: Digest::of_parts(objects.iter().map(Value::to_string)),
        names: footprint::names(&lease.claim, &objects),
        children: footprint::children(&lease.claim, &objects),
        objects: objects.into(),
    };
    Ok(work::blocking(summarize).await)
}

/// Empty only where the kustomization says `resources: []`, or an `optional` include has left its directory empty.
async fn build(run: &Run, kustomize: &Path) -> Result<Vec<Value>, TargetError> {
    let has_no_file = run.files().await?.is_empty();
    let (artifact, overlay, directory) =
        (run.artifact(), Overlay::from(spec(run.consumer())?), path::clean(&run.consumer().spec.path)?);
    let (planned_in, program) = (directory.clone(), kustomize.to_owned());
    let (plan, program) =
        work::blocking(move || (kustomization::plan(&artifact, &planned_in, &overlay), kustomize::find(&program)))
            .await;
    let plan = plan?;
    let scratch = run.scratch(plan.files).await?;

    let program = program.ok_or_else(|| NoProgram(kustomize.to_owned()))?;
    let objects = kustomize::build(&program, &scratch.0, &directory).await?;
    if objects.is_empty() && !plan.may_be_empty && !has_no_file {
        return Err(kustomize::Error::Empty.into());
    }
    Ok(objects)
}
