//! A controller that keeps `<namespace>.<name>.tar.gz` current for every Bundle.
//!
//!     cargo run --example controller -- DIRECTORY

use std::{collections::HashMap, path::PathBuf};

use sheaf::{
    client::{Client, Update},
    model::{Bundle, Key, ProblemCode},
};

struct Controller {
    client: Client,
    directory: PathBuf,
    /// The digest of each file that has been written.
    saved: HashMap<Key, String>,
}

impl Controller {
    /// An event only says where to look, so a missed or repeated one does no harm.
    async fn reconcile(&mut self, key: &Key) -> anyhow::Result<()> {
        let path = self.directory.join(format!("{}.{}.tar.gz", key.namespace, key.name));
        let artifact = match self.client.get::<Bundle>(key).await {
            Err(error) if error.is(ProblemCode::NotFound) => None,
            bundle => bundle?.status.artifact,
        };
        match artifact {
            Some(artifact) if self.saved.get(key) != Some(&artifact.digest) => {
                let partial = path.with_extension("partial");
                self.client.download(&artifact, tokio::fs::File::create(&partial).await?).await?;
                tokio::fs::rename(partial, &path).await?;
                println!("{key}: saved {}", artifact.revision);
                self.saved.insert(key.clone(), artifact.digest);
            }
            None if self.saved.remove(key).is_some() => tokio::fs::remove_file(path).await?,
            _ => {}
        }
        Ok(())
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let directory = std::env::args_os().nth(1).ok_or_else(|| anyhow::anyhow!("usage: controller DIRECTORY"))?;
    tokio::fs::create_dir_all(&directory).await?;
    let client = Client::from_env()?;
    let mut bundles = client.subscribe::<Bundle>(None);
    let mut controller = Controller { client, directory: directory.into(), saved: HashMap::new() };
    loop {
        let keys: Vec<Key> = match bundles.next().await {
            Ok(Update::Listed(all)) => {
                all.iter().map(|bundle| bundle.metadata.key()).chain(controller.saved.keys().cloned()).collect()
            }
            Ok(Update::Changed(event)) => vec![event.key()],
            Ok(_) => continue,
            Err(error) => {
                eprintln!("{error}; reconnecting");
                continue;
            }
        };
        for key in keys {
            if let Err(error) = controller.reconcile(&key).await {
                eprintln!("{key}: {error}");
            }
        }
    }
}
