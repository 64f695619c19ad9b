//! Where a server keeps things: on its own disk, or in what it shares with other replicas.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::Context;
use tokio::task::JoinSet;
use url::Url;

use crate::{
    kubernetes, model,
    store::{Artifacts, Bucket, Keys, Location, Secrets, Store},
    work,
};

const DATABASE: &str = "sheaf.db";
const GENERATED_KEY: &str = "secret.key";

#[derive(clap::Args)]
#[command(next_help_heading = "Storage and replicas")]
pub struct Storage {
    /// PostgreSQL, as postgres://USER:PASSWORD@HOST/DATABASE [default: SQLite in the data directory]
    #[arg(long, env = "SHEAF_DATABASE_URL", hide_env_values = true, value_name = "URL")]
    pub database_url: Option<String>,
    /// Where replicas share artifacts: s3://BUCKET/PREFIX or file:///DIRECTORY
    #[arg(long, env = "SHEAF_ARTIFACT_STORE", value_name = "URL", value_parser = Bucket::parse_url)]
    pub artifact_store: Option<Url>,
    /// The key that encrypts stored Secrets, and older ones on further lines [default: generated in the data directory]
    #[arg(long, value_name = "FILE")]
    secret_key_file: Option<PathBuf>,
    /// How long the other replicas wait for a silent leader
    #[arg(long, default_value = "8s", value_name = "DURATION", value_parser = parse_lease)]
    pub leader_lease: Duration,
}

fn parse_lease(text: &str) -> Result<Duration, String> {
    let lease = text.parse::<model::Duration>().map_err(|error| error.to_string())?.get();
    let allowed = Duration::from_secs(1)..=Duration::from_secs(3600);
    allowed.contains(&lease).then_some(lease).ok_or_else(|| "write a duration from 1s to 1h".into())
}

pub struct Opened {
    pub store: Store,
    pub artifacts: Arc<Artifacts>,
    /// The store works for as long as this is kept, and its task ends only if the store cannot go on.
    pub task: JoinSet<()>,
}

impl Storage {
    pub async fn open(&self, data_dir: &Path, kubernetes: Option<&kubernetes::Options>) -> anyhow::Result<Opened> {
        // Alone, a server can read its Secrets from the cluster again. Replicas get them from the leader.
        let secrets = match (kubernetes, &self.database_url) {
            (Some(_), None) => Secrets::InMemory,
            _ => Secrets::Sealed(Arc::new(self.keys(data_dir).await?)),
        };
        let (file, scope) = (data_dir.join(DATABASE), scope(kubernetes));
        let (location, place) = match &self.database_url {
            Some(url) => (Location::Postgres { url, scope: &scope }, "--database-url".to_owned()),
            None => {
                // SQLite gives its other files the mode of this one.
                tokio::fs::File::options().append(true).create(true).mode(0o600).open(&file).await?;
                (Location::Sqlite(&file), data_dir.display().to_string())
            }
        };
        let (store, running) =
            Store::open(location, secrets).await.with_context(|| format!("cannot open the store in {place}"))?;
        let mut task = JoinSet::new();
        task.spawn(running);
        let mut bucket = None;
        if let Some(url) = self.artifact_store.clone() {
            let identity = store.identity.clone();
            let opened =
                async { bucket.insert(work::blocking(move || Bucket::open(&url, &identity)).await?).check().await };
            opened.await.context("cannot use the artifact store; check that it exists, and the AWS_ variables")?;
        }
        Ok(Opened { store, artifacts: Artifacts::new(data_dir, bucket), task })
    }

    async fn keys(&self, data_dir: &Path) -> anyhow::Result<Keys> {
        let file = self.secret_key_file.clone().unwrap_or_else(|| data_dir.join(GENERATED_KEY));
        let read = if self.secret_key_file.is_some() { Keys::read } else { Keys::read_or_generate };
        work::blocking(move || read(&file).with_context(|| format!("cannot use the key file {}", file.display()))).await
    }
}

/// Stored in the database and compared, so the words must not change.
fn scope(kubernetes: Option<&kubernetes::Options>) -> String {
    match kubernetes.map(|options| options.selector.as_str()) {
        None => "objects from the API".into(),
        Some("") => "objects from Kubernetes".into(),
        Some(selector) => format!("objects from Kubernetes that match {selector}"),
    }
}
