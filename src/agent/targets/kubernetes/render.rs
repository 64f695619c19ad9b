//! Runs the real kustomize on a private copy of the artifact.

use std::{
    io,
    path::{Path, PathBuf},
    process::Stdio,
    sync::Arc,
};

use serde_json::Value;
use tokio::io::{AsyncRead, AsyncReadExt};

use super::{Run, TargetError, footprint, kustomization, secrets, spec};
use crate::{
    cluster::json::text,
    model::{footprint::ObjectNames, path},
    support::{
        hash::Digest,
        work,
        yaml::{self, Dialect, Node},
    },
};

const MAX_OUTPUT: u64 = 128 << 20;
const MAX_ERROR: u64 = 64 << 10;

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
enum RenderError {
    #[error("the agent cannot find {}; install it, or name it with --kustomize", .0.display())]
    NoProgram(PathBuf),
    #[error("cannot start {}: {cause}", program.display())]
    NotStarted { program: PathBuf, cause: io::Error },
    #[error("kustomize failed: {0}")]
    Failed(String),
    #[error("the render is larger than 128 MiB; split it among Consumers")]
    TooLarge,
    #[error("cannot read what kustomize rendered: {0}")]
    Unreadable(String),
    #[error("{kind} {name} has no apiVersion; add it")]
    NoApiVersion { kind: String, name: String },
    #[error(
        "the render is empty, so nothing is applied or pruned; to remove everything, write `resources: []` in the kustomization"
    )]
    Empty,
}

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
    let (artifact, target, directory) =
        (run.artifact(), spec(run.consumer())?.clone(), path::clean(&run.consumer().spec.path)?);
    let (planned_in, program) = (directory.clone(), kustomize.to_owned());
    let (plan, program) =
        work::blocking(move || (kustomization::plan(&artifact, &planned_in, &target), find(&program))).await;
    let plan = plan?;
    let scratch = run.scratch(plan.files).await?;

    // With no PATH it finds no git and no helm, and with no flags it runs no plugin. What it may
    // read has been checked, which leaves a kustomization as free inside the artifact as Flux does.
    let mut child = tokio::process::Command::new(program?)
        .args(["build", "--load-restrictor", "LoadRestrictionsNone", "."])
        .current_dir(scratch.0.join(&directory))
        .env_clear()
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .map_err(|cause| RenderError::NotStarted { program: kustomize.to_owned(), cause })?;
    let (output, errors) =
        tokio::try_join!(read(child.stdout.take(), MAX_OUTPUT), read(child.stderr.take(), MAX_ERROR))?;
    if output.len() as u64 == MAX_OUTPUT {
        return Err(RenderError::TooLarge.into());
    }
    if !child.wait().await?.success() {
        return Err(RenderError::Failed(repeatable(&String::from_utf8_lossy(&errors), &scratch.0)).into());
    }
    let objects = work::blocking(move || objects(&output)).await?;
    if objects.is_empty() && !plan.may_be_empty && !has_no_file {
        return Err(RenderError::Empty.into());
    }
    Ok(objects)
}

/// kustomize's errors on one line, without what differs from run to run: the same failure must not look like a new input.
fn repeatable(errors: &str, copy: &Path) -> String {
    let own_name = copy.file_name().unwrap_or_default().to_string_lossy();
    let errors = errors.replace(&*copy.to_string_lossy(), "").replace(&*own_name, "");
    let lines = errors.lines().take_while(|line| !line.starts_with("goroutine "));
    let line = lines.filter(|line| !line.starts_with("# Warning")).collect::<Vec<_>>().join(" ");
    let pieces = line.trim_start_matches("Error: ").split_inclusive(|c: char| !c.is_ascii_alphanumeric());
    pieces.map(without_address).collect()
}

/// Go prints a pointer as `0xc00037c270`.
fn without_address(piece: &str) -> String {
    let word = piece.trim_end_matches(|c: char| !c.is_ascii_alphanumeric());
    let digits = word.strip_prefix("0x").filter(|digits| digits.bytes().all(|digit| digit.is_ascii_hexdigit()));
    if digits.is_some_and(|digits| digits.len() >= 7) { piece.replace(word, "0x") } else { piece.to_owned() }
}

fn objects(output: &[u8]) -> Result<Vec<Value>, RenderError> {
    let documents =
        yaml::parse_as(Dialect::Generated, output).map_err(|error| RenderError::Unreadable(error.message))?;
    let objects: Vec<Value> = documents.iter().map(Node::to_json).collect();
    // kustomize asks only for a kind and a name.
    match objects.iter().find(|object| text(object, "/apiVersion").is_empty()) {
        Some(object) => Err(RenderError::NoApiVersion {
            kind: text(object, "/kind").into(),
            name: text(object, "/metadata/name").into(),
        }),
        None => Ok(objects),
    }
}

/// Up to `limit` bytes. The pipe is closed after that, which ends a program that writes on.
async fn read(pipe: Option<impl AsyncRead + Unpin>, limit: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if let Some(pipe) = pipe {
        pipe.take(limit).read_to_end(&mut bytes).await?;
    }
    Ok(bytes)
}

fn find(program: &Path) -> Result<PathBuf, RenderError> {
    let search = std::env::var_os("PATH").unwrap_or_default();
    let found = match program.components().count() {
        1 => std::env::split_paths(&search)
            .map(|directory| directory.join(program))
            .find(|candidate| candidate.is_file()),
        _ => Some(program.to_owned()),
    };
    let found = found.and_then(|path| std::path::absolute(path).ok());
    found.ok_or_else(|| RenderError::NoProgram(program.to_owned()))
}
