//! Runs a registered program in a private copy of the files.

use std::{
    io,
    path::{Path, PathBuf},
    process::{ExitStatus, Stdio},
};

use async_trait::async_trait;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::unix::pipe,
};

use super::{Run, Target, TargetError};
use crate::support::work;

/// More than a pipe holds, so that all the program wrote is read, but not all that its orphans may.
const MAX_DRAINED_READS: usize = 256;

#[derive(Debug, thiserror::Error)]
enum CommandError {
    #[error("cannot start {}: {cause}", program.display())]
    NotStarted { program: PathBuf, cause: io::Error },
    #[error("the command ended with {0}")]
    Failed(ExitStatus),
}

pub struct Command {
    program: PathBuf,
}

impl Command {
    /// A bare name is looked for in `PATH`. Any other path is fixed now, since it must never be
    /// resolved inside an artifact.
    pub fn new(program: PathBuf) -> Self {
        let is_bare = program.components().count() == 1 && !program.starts_with(".");
        Self { program: if is_bare { program } else { std::path::absolute(&program).unwrap_or(program) } }
    }
}

#[async_trait]
impl Target for Command {
    async fn apply(&self, run: &Run) -> Result<(), TargetError> {
        let (directory, metadata) = (run.directory().await?, &run.consumer().metadata);
        let values = values_file(serde_json::to_vec(run.values())?, directory).await?;
        let mut watchdog = watchdog(&values);
        let (reader, writer) = io::pipe()?;
        let name = self.program.clone();
        let mut command = tokio::process::Command::new(work::blocking(move || located(name)).await);
        command
            .arg0(&self.program)
            .args(run.args())
            .current_dir(directory)
            .env_clear()
            .env("PATH", search_path())
            .env("SHEAF_NAME", &metadata.name)
            .env("SHEAF_NAMESPACE", &metadata.namespace)
            .env("SHEAF_REVISION", run.revision())
            .env("SHEAF_VALUES_FILE", values.as_os_str())
            .stdin(Stdio::null())
            .stdout(writer.try_clone()?)
            .stderr(writer)
            .process_group(watchdog.as_ref().and_then(pid).map_or(0, |leader| leader.as_raw_nonzero().get()));
        // Ending with the parent takes a fork, whose cost grows with the agent's memory. So does a script without `#!`.
        let spawned = watchdog.as_ref().and_then(|_| command.spawn().ok()).map_or_else(
            || {
                end_with_parent(&mut command);
                command.spawn()
            },
            Ok,
        );
        let mut child = spawned.map_err(|cause| CommandError::NotStarted { program: self.program.clone(), cause })?;
        drop(command);
        let mut group = KillOnDrop(pid(watchdog.as_ref().unwrap_or(&child)));
        // The program may leave the group.
        if let Some((input, id)) = watchdog.as_mut().and_then(|it| it.stdin.as_mut()).zip(child.id()) {
            let _ = input.write_all(format!("{id}\n").as_bytes()).await;
        }

        let (mut output, mut buffer) = (pipe::Receiver::from_owned_fd(reader.into())?, vec![0; 16 << 10]);
        let status = loop {
            tokio::select! {
                status = child.wait() => break status?,
                Ok(length @ 1..) = output.read(&mut buffer) => run.print(&buffer[..length]),
            }
        };
        // A process left in the background may hold the pipe open, so its end is not waited for.
        for _ in 0..MAX_DRAINED_READS {
            let Ok(length @ 1..) = rustix::io::read(&output, &mut buffer[..]) else { break };
            run.print(&buffer[..length]);
        }
        if status.success() {
            group.0 = None;
            if let Some(watchdog) = &mut watchdog {
                watchdog.kill().await?;
            }
            return Ok(());
        }
        Err(CommandError::Failed(status).into())
    }
}

fn pid(child: &tokio::process::Child) -> Option<Pid> {
    Pid::from_raw(child.id()?.try_into().ok()?)
}

/// Leads the program's process group, and kills both and removes the values when the agent's end of
/// its input closes. If the agent is killed, its successor runs the target again at once.
fn watchdog(values: &Path) -> Option<tokio::process::Child> {
    let mut shell = tokio::process::Command::new("/bin/sh");
    shell
        .args(["-c", r#"read -r program; read -r _; rm -f "$0"; kill -s KILL $program 0"#])
        .arg(values)
        .env_clear()
        .env("PATH", search_path());
    shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0).spawn().ok()
}

/// The standard library forks to start a program by a bare name. Blocks.
fn located(program: PathBuf) -> PathBuf {
    let is_program = |path: &PathBuf| path.is_file() && rustix::fs::access(path, rustix::fs::Access::EXEC_OK).is_ok();
    std::env::split_paths(&search_path()).map(|directory| directory.join(&program)).find(is_program).unwrap_or(program)
}

/// The agent's `PATH`, less the relative entries, which would find programs in the artifact.
fn search_path() -> std::ffi::OsString {
    let inherited = std::env::var_os("PATH").unwrap_or_else(|| "/usr/local/bin:/usr/bin:/bin".into());
    std::env::join_paths(std::env::split_paths(&inherited).filter(|entry| entry.is_absolute())).unwrap_or_default()
}

const IN_MEMORY: &str = "/dev/shm";

/// Tells one agent's files of values from another's.
fn values_prefix(work_dir: &Path) -> String {
    format!("sheaf-values-{}-", crate::support::hash::Digest::of(work_dir.as_os_str().as_encoded_bytes()).short())
}

/// A file that only this user can read: in memory where the system has a place for that.
async fn values_file(json: Vec<u8>, files: &Path) -> io::Result<tempfile::TempPath> {
    let work_dir = files.parent().unwrap_or(files).to_owned();
    work::blocking(move || {
        let prefix = values_prefix(&work_dir);
        let create = |directory: &Path| tempfile::Builder::new().prefix(&prefix).suffix(".json").tempfile_in(directory);
        let file = create(Path::new(IN_MEMORY)).or_else(|_| create(&work_dir))?;
        std::fs::write(&file, json).map(|()| file.into_temp_path())
    })
    .await
}

/// Removes the files of values that a killed agent left. Blocks.
pub fn remove_values_files(work_dir: &Path) {
    let prefix = values_prefix(work_dir);
    crate::support::disk::sweep(Path::new(IN_MEMORY), std::time::Duration::ZERO, |name| !name.starts_with(&prefix));
}

/// Where there is no shell for a watchdog, this still ends the program itself.
#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
fn end_with_parent(command: &mut tokio::process::Command) {
    // SAFETY: between fork and exec the closure makes one system call, and neither allocates nor locks.
    unsafe { command.pre_exec(|| Ok(rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?)) };
}

#[cfg(not(target_os = "linux"))]
fn end_with_parent(_: &mut tokio::process::Command) {}

struct KillOnDrop(Option<Pid>);

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        if let Some(group) = self.0 {
            let _ = kill_process_group(group, Signal::KILL);
        }
    }
}
