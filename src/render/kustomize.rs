//! Runs the real kustomize on a private copy of the files that a plan lets it see.

use std::{
    io,
    path::{Path, PathBuf},
    process::Stdio,
};

use serde_json::Value;
use tokio::io::{AsyncRead, AsyncReadExt};

use crate::{
    cluster::json::text,
    support::{
        work,
        yaml::{self, Dialect, Node},
    },
};

const MAX_OUTPUT: u64 = 128 << 20;
const MAX_ERROR: u64 = 64 << 10;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Io(#[from] io::Error),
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

/// The objects of `directory` in `copy`, which must hold only the files of a plan. An error may quote a Secret.
pub async fn build(program: &Path, copy: &Path, directory: &str) -> Result<Vec<Value>, Error> {
    // With no PATH it finds no git and no helm, and with no flags it runs no plugin. What it may
    // read has been checked, which leaves a kustomization as free inside the artifact as Flux does.
    let mut child = tokio::process::Command::new(program)
        .args(["build", "--load-restrictor", "LoadRestrictionsNone", "."])
        .current_dir(copy.join(directory))
        .env_clear()
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .map_err(|cause| Error::NotStarted { program: program.to_owned(), cause })?;
    let (output, errors) =
        tokio::try_join!(read(child.stdout.take(), MAX_OUTPUT), read(child.stderr.take(), MAX_ERROR))?;
    if output.len() as u64 == MAX_OUTPUT {
        return Err(Error::TooLarge);
    }
    if !child.wait().await?.success() {
        return Err(Error::Failed(repeatable(&String::from_utf8_lossy(&errors), copy)));
    }
    work::blocking(move || objects(&output)).await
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

fn objects(output: &[u8]) -> Result<Vec<Value>, Error> {
    let documents = yaml::parse_as(Dialect::Generated, output).map_err(|error| Error::Unreadable(error.message))?;
    let objects: Vec<Value> = documents.iter().map(Node::to_json).collect();
    // kustomize asks only for a kind and a name.
    match objects.iter().find(|object| text(object, "/apiVersion").is_empty()) {
        Some(object) => {
            Err(Error::NoApiVersion { kind: text(object, "/kind").into(), name: text(object, "/metadata/name").into() })
        }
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

/// Blocks.
pub fn find(program: &Path) -> Option<PathBuf> {
    let search = std::env::var_os("PATH").unwrap_or_default();
    let found = match program.components().count() {
        1 => std::env::split_paths(&search)
            .map(|directory| directory.join(program))
            .find(|candidate| candidate.is_file()),
        _ => Some(program.to_owned()),
    };
    found.and_then(|path| std::path::absolute(path).ok())
}
