//! Tells a run the values of its own Secret manifests, which kustomize and the cluster may quote.

use serde_json::{Value, json};

use super::{Run, TargetError};
use crate::{
    render::secrets::{values_of_files, values_of_manifests},
    support::work,
};

/// The outcome of `render`, once the values that it holds or may quote are masked.
pub async fn hide_in_render(
    run: &Run,
    render: impl Future<Output = Result<Vec<Value>, TargetError>>,
) -> Result<Vec<Value>, TargetError> {
    let error = match render.await {
        Ok(manifests) => return Ok(hide_in_manifests(run, manifests).await),
        Err(error) => error,
    };
    // A base may lie anywhere in the artifact, and the spec's patches are rendered too.
    let (files, target) = (run.artifact(), json!(super::spec(run.consumer()).ok()));
    let values = work::blocking(move || [values_of_files(&files), values_of_manifests(&[target])]).await;
    run.hide(values.iter().flatten());
    Err(error)
}

/// Gives `manifests` back, once the values of the Secrets among them are masked.
pub async fn hide_in_manifests(run: &Run, manifests: Vec<Value>) -> Vec<Value> {
    let (values, manifests) = work::blocking(move || (values_of_manifests(&manifests), manifests)).await;
    run.hide(values.iter());
    manifests
}
