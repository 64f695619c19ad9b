//! Runs the real kustomize on a private copy of the artifact.

use std::{path::Path, process::Stdio};

use serde_json::Value;
use tokio::io::{AsyncRead, AsyncReadExt};

use super::{Run, TargetError, kustomization, spec};
use crate::{
    cluster::json::text,
    model::path,
    support::{
        work,
        yaml::{self, Dialect, Node},
    },
};

const MAX_OUTPUT: u64 = 128 << 20;
const MAX_ERROR: u64 = 64 << 10;

/// Empty only where the kustomization says `resources: []`, or an `optional` include has left its directory empty.
pub async fn render(run: &Run, kustomize: &Path) -> Result<Vec<Value>, TargetError> {
    let has_no_file = run.files()?.is_empty();
    let (artifact, target, directory) =
        (run.artifact.clone(), spec(run.consumer())?.clone(), path::clean(&run.consumer().spec.path)?);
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
        .map_err(|error| format!("cannot start {}: {error}", kustomize.display()))?;
    let (output, errors) =
        tokio::try_join!(read(child.stdout.take(), MAX_OUTPUT), read(child.stderr.take(), MAX_ERROR))?;
    if output.len() as u64 == MAX_OUTPUT {
        return Err("the render is larger than 128 MiB; split it among Consumers".into());
    }
    if !child.wait().await?.success() {
        return Err(format!("kustomize failed: {}", steady(&String::from_utf8_lossy(&errors), &scratch.0)).into());
    }
    let objects = work::blocking(move || objects(&output)).await?;
    if objects.is_empty() && !plan.may_be_empty && !has_no_file {
        let fix = "to remove everything, write `resources: []` in the kustomization";
        return Err(format!("the render is empty, so nothing is applied or pruned; {fix}").into());
    }
    Ok(objects)
}

/// kustomize's errors on one line, without what differs from run to run: the same failure must not look like a new input.
fn steady(errors: &str, copy: &Path) -> String {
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

fn objects(output: &[u8]) -> Result<Vec<Value>, String> {
    let documents = yaml::parse_as(Dialect::Generated, output)
        .map_err(|error| format!("cannot read what kustomize rendered: {}", error.message))?;
    let objects: Vec<Value> = documents.iter().map(Node::to_json).collect();
    // kustomize asks only for a kind and a name.
    match objects.iter().find(|object| text(object, "/apiVersion").is_empty()) {
        Some(object) => {
            Err(format!("{} {} has no apiVersion; add it", text(object, "/kind"), text(object, "/metadata/name")))
        }
        None => Ok(objects),
    }
}

/// Up to `limit` bytes. The pipe is closed after that, which ends a program that writes on.
async fn read(pipe: Option<impl AsyncRead + Unpin>, limit: u64) -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if let Some(pipe) = pipe {
        pipe.take(limit).read_to_end(&mut bytes).await?;
    }
    Ok(bytes)
}

fn find(program: &Path) -> Result<std::path::PathBuf, String> {
    let search = std::env::var_os("PATH").unwrap_or_default();
    let found = match program.components().count() {
        1 => std::env::split_paths(&search)
            .map(|directory| directory.join(program))
            .find(|candidate| candidate.is_file()),
        _ => Some(program.to_owned()),
    };
    let found = found.and_then(|path| std::path::absolute(path).ok());
    found.ok_or_else(|| format!("the agent cannot find {}; install it, or name it with --kustomize", program.display()))
}
