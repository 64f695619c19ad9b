//! Writes to the store for as long as it takes, since the cluster does not repeat its news.

use std::time::Duration;

use crate::{
    model::catalog::Catalog,
    store::{self, Store},
    support::backoff::Backoff,
};

const BACKOFF: Backoff = Backoff { first: Duration::from_millis(250), longest: Duration::from_secs(2) };

pub async fn until_stored<C: Clone + Send + 'static>(store: &Store, changes: &C, apply: fn(&mut Catalog, C)) {
    for failures in 1.. {
        let changes = changes.clone();
        let written = store.write(move |catalog| {
            apply(catalog, changes);
            Ok::<_, store::Error>(())
        });
        match written.await {
            Ok(()) => break,
            Err(_) => tokio::time::sleep(BACKOFF.after(failures)).await,
        }
    }
}
