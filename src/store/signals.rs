//! Replicas wake each other with LISTEN and NOTIFY. A signal only says that it is worth looking,
//! and whoever waits for one also looks on a timer, so one that is lost costs only time.

use std::{sync::Arc, time::Duration};

use sqlx::{PgPool, postgres::PgListener};
use tokio::{sync::watch, time::timeout};

pub const LOOK_ANYWAY: Duration = Duration::from_secs(1);
/// A connection can die without a word, so one that has been silent this long is replaced.
const SILENCE: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Signals {
    pub journal: watch::Sender<()>,
    pub leader: watch::Sender<()>,
    pub request: watch::Sender<()>,
    pub answer: watch::Sender<()>,
}

pub async fn listen(pool: PgPool, signals: Arc<Signals>) {
    loop {
        if let Err(error) = relay(&pool, &signals).await {
            tracing::debug!(%error, "cannot listen for the other replicas");
            tokio::time::sleep(LOOK_ANYWAY).await;
        }
    }
}

async fn relay(pool: &PgPool, signals: &Signals) -> sqlx::Result<()> {
    let mut listener = PgListener::connect_with(pool).await?;
    timeout(SILENCE, listener.listen("sheaf")).await.map_err(std::io::Error::from)??;
    while let Ok(received) = timeout(SILENCE, listener.recv()).await {
        match received?.payload() {
            "journal" => signals.journal.send_replace(()),
            "leader" => signals.leader.send_replace(()),
            "request" => signals.request.send_replace(()),
            "answer" => signals.answer.send_replace(()),
            _ => {}
        }
    }
    Ok(())
}
