//! Where a server keeps things: on its own disk, or in what it shares with other replicas.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, bail, ensure};
use tokio::task::JoinSet;

use crate::{
    bridge, model,
    store::{Artifacts, Bucket, Keys, Location, Secrets, Store},
    support::work,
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
    #[arg(long, env = "SHEAF_ARTIFACT_STORE", hide_env_values = true, value_name = "URL")]
    pub artifact_store: Option<String>,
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

pub struct OpenStorage {
    pub store: Store,
    pub artifacts: Arc<Artifacts>,
    /// The store works for as long as this is kept, and its task ends only if the store cannot go on.
    pub task: JoinSet<()>,
}

impl Storage {
    pub async fn open(&self, data_dir: &Path, kubernetes: Option<&bridge::Options>) -> anyhow::Result<OpenStorage> {
        let bucket = self.artifact_store.as_deref().map(Bucket::parse_url).transpose().map_err(anyhow::Error::msg)?;
        // Alone, a server can read its Secrets from the cluster again. Replicas get them from the leader.
        let secrets = match (kubernetes, &self.database_url) {
            (Some(_), None) => Secrets::InMemory,
            _ => Secrets::Sealed(Arc::new(self.keys(data_dir).await?)),
        };
        let (file, scope) = (data_dir.join(DATABASE), scope(kubernetes));
        let (location, place) = match &self.database_url {
            Some(_) if tokio::fs::try_exists(&file).await? => bail!(
                "{} is an installation of its own, which --database-url does not take over; give this server another --data-dir, and apply the manifests again",
                file.display()
            ),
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
        let bucket = open_bucket(bucket, &store).await.context("cannot use the artifact store")?;
        Ok(OpenStorage { store, artifacts: Artifacts::new(data_dir, bucket), task })
    }

    async fn keys(&self, data_dir: &Path) -> anyhow::Result<Keys> {
        let file = self.secret_key_file.clone().unwrap_or_else(|| data_dir.join(GENERATED_KEY));
        let read = if self.secret_key_file.is_some() { Keys::read } else { Keys::read_or_generate };
        work::blocking(move || read(&file).with_context(|| format!("cannot use the key file {}", file.display()))).await
    }
}

/// A replica that cannot see the others' artifacts would take them for lost, and drop their revisions.
async fn open_bucket(url: Option<url::Url>, store: &Store) -> anyhow::Result<Option<Bucket>> {
    const WAY_OUT: &str = "if it is gone for good, run DELETE FROM settings WHERE name = 'bucket'";
    let (is_expected, identity) = (store.has_bucket().await?, store.identity.clone());
    let Some(url) = url else {
        ensure!(!is_expected, "this database's replicas share one; name it with --artifact-store, or, {WAY_OUT}");
        return Ok(None);
    };
    let bucket = work::blocking(move || Bucket::open(&url, &identity)).await?;
    if bucket.marker().await.context("check that it exists, and the AWS_ variables")?.is_none() {
        ensure!(!is_expected, "it is not the one that this database's replicas share; name that, or, {WAY_OUT}");
        bucket.set_marker("").await?;
    }
    if store.is_shared() {
        store.record_bucket().await?;
    }
    Ok(Some(bucket))
}

/// Stored in the database and compared, so the words must not change.
fn scope(kubernetes: Option<&bridge::Options>) -> String {
    match kubernetes.map(|options| options.selector.as_str()) {
        None => "objects from the API".into(),
        Some("") => "objects from Kubernetes".into(),
        Some(selector) => format!("objects from Kubernetes that match {selector}"),
    }
}
