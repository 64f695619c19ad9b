//! The one task that writes. Edits that queue up during a commit share the next one.

use std::sync::Arc;

use tokio::sync::{mpsc, watch};

use super::{
    Cursor, Error, Logged, Snapshot,
    database::{Batch, Connection},
    log::{self, Recent},
};
use crate::{catalog::Catalog, gate, metrics::METRICS, model, work};

pub const MAX_BATCH: usize = 256;

/// Edits the catalog, and returns what to call with the outcome of the commit.
pub type Job = Box<dyn FnOnce(&mut Catalog) -> Reply + Send>;
type Reply = Box<dyn FnOnce(Result<(), Error>) + Send>;

pub async fn run(
    mut connection: Connection,
    mut queue: mpsc::Receiver<Job>,
    publish: watch::Sender<Arc<Snapshot>>,
    recent: Arc<Recent>,
) {
    let mut jobs = Vec::new();
    while queue.recv_many(&mut jobs, MAX_BATCH).await > 0 {
        let (before, taken) = (publish.borrow().clone(), std::mem::take(&mut jobs));
        let (planned, replies) = work::blocking(move || plan(&before, taken)).await;
        let committed = match planned {
            Ok((after, batch)) => connection.commit(&batch).await.map(|()| {
                let is_news = batch.is_durable();
                if is_news {
                    METRICS.transactions.inc();
                    METRICS.events.inc_by(batch.events.len() as u64);
                }
                recent.extend(batch.events);
                publish.send_if_modified(|snapshot| {
                    *snapshot = Arc::new(after);
                    is_news
                });
            }),
            Err(error) => Err(error),
        };
        if let Err(error) = &committed {
            tracing::error!(%error, "a transaction failed");
        }
        for reply in replies {
            reply(committed.clone());
        }
    }
}

fn plan(before: &Snapshot, jobs: Vec<Job>) -> (Result<(Snapshot, Batch), Error>, Vec<Reply>) {
    let (mut after, time, tag) = (before.clone(), model::now(), Cursor::random_tag());
    let (mut events, mut replies) = (Vec::new(), Vec::new());
    for job in jobs {
        let previous = after.catalog.clone();
        replies.push(job(&mut after.catalog));
        gate::refresh(&previous, &mut after.catalog);
        for (id, _, _) in after.catalog.changes_since(&previous) {
            after.cursor = Cursor { position: after.cursor.position + 1, tag: tag.clone() };
            events.push((after.cursor.clone(), log::describe(id, &previous, &after.catalog, &after.cursor, time)));
        }
    }
    let logged =
        events.into_iter().map(|(cursor, event)| Ok(Logged::new(cursor, &event, serde_json::to_string(&event)?)));
    let batch = (logged.collect::<Result<_, Error>>())
        .and_then(|events| Batch::between(&before.catalog, &after.catalog, events, time));
    (batch.map(|batch| (after, batch)), replies)
}
