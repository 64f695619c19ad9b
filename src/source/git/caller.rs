//! The credentials of the person who runs `sheaf build`. A server never uses these.

use std::{fs, path::PathBuf, process::Stdio};

use reqwest::header::HeaderValue;
use tokio::{io::AsyncWriteExt, process::Command};
use url::Url;

use super::access;

/// What Git's credential helpers have for `url`. Never prompts.
pub async fn credentials(url: &Url) -> Option<HeaderValue> {
    let mut git = Command::new("git");
    git.args(["credential", "fill"]).env("GIT_TERMINAL_PROMPT", "0").env("GIT_ASKPASS", "").kill_on_drop(true);
    let mut child = git.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().ok()?;
    child.stdin.take()?.write_all(format!("url={url}\n\n").as_bytes()).await.ok()?;
    let answer = child.wait_with_output().await.ok().filter(|output| output.status.success())?.stdout;
    let field = |name: &[u8]| answer.split(|byte| *byte == b'\n').find_map(|line| line.strip_prefix(name));
    access::basic(field(b"username=")?, field(b"password=")?)
}

fn in_ssh_directory(name: &str) -> Option<PathBuf> {
    Some(std::env::home_dir()?.join(".ssh").join(name))
}

/// Blocks.
pub fn known_hosts() -> String {
    let files = in_ssh_directory("known_hosts").into_iter().chain(["/etc/ssh/ssh_known_hosts".into()]);
    files.filter_map(|file| fs::read_to_string(file).ok()).collect::<Vec<_>>().join("\n")
}

/// The keys that ssh tries by default. Blocks.
pub fn identities() -> impl Iterator<Item = String> {
    ["id_ed25519", "id_ecdsa", "id_rsa"].into_iter().filter_map(|name| fs::read_to_string(in_ssh_directory(name)?).ok())
}
