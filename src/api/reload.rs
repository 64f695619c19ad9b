//! Files that may change while the server runs: tokens and certificates.

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::anyhow;
use tokio::sync::watch;

use crate::support::{metrics::METRICS, work};

/// Reading, unlike a watch on the inode, also sees the symlink that Kubernetes swaps.
const PERIOD: Duration = Duration::from_millis(500);

/// What `parse` makes of the files, now and after each good change, for as long as anyone holds it.
pub async fn follow<T: Send + Sync + 'static, const N: usize>(
    flag: &'static str,
    paths: [PathBuf; N],
    parse: fn(&[Vec<u8>; N]) -> Result<T, String>,
) -> anyhow::Result<watch::Receiver<Arc<T>>> {
    let load = move |contents: Result<[Vec<u8>; N], String>| work::blocking(move || parse(&contents?).map(Arc::new));
    let mut loaded = read(paths.clone()).await;
    let first = load(loaded.clone()).await.map_err(|why| anyhow!("cannot use {flag}: {why}"))?;
    let (publish, current) = watch::channel(first);
    let is_broken = METRICS.reload_failed.get_or_create_owned(&[("flag", flag)]);
    tokio::spawn(async move {
        let mut last = loaded.clone();
        while !publish.is_closed() {
            tokio::time::sleep(PERIOD).await;
            let before = std::mem::replace(&mut last, read(paths.clone()).await);
            // What differs between two reads may be half written.
            if last != before || last == loaded {
                continue;
            }
            loaded = last.clone();
            let outcome = load(last.clone()).await.map(|value| publish.send_replace(value));
            is_broken.set(outcome.is_err().into());
            match outcome {
                Ok(_) => tracing::info!("reloaded {flag}"),
                Err(error) => tracing::warn!(error, "cannot reload {flag}; its last good content stays in use"),
            }
        }
    });
    Ok(current)
}

async fn read<const N: usize>(paths: [PathBuf; N]) -> Result<[Vec<u8>; N], String> {
    work::blocking(move || {
        let mut contents = [const { Vec::new() }; N];
        for (content, path) in contents.iter_mut().zip(paths) {
            *content = std::fs::read(&path).map_err(|error| format!("{}: {error}", path.display()))?;
        }
        Ok(contents)
    })
    .await
}
