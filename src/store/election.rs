//! Which replica leads. All times are the database's, so the replicas' clocks need not agree.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::{
    Error, Store,
    database::{Connection, Value},
    migrations,
    transaction::begin_shared,
};

const NOW: &str = "(extract(epoch FROM clock_timestamp()) * 1000)::bigint";

/// The number of an election. It grows with each new leader, so that the writes of an earlier one can be refused.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Epoch(pub i64);

pub(super) async fn prepare(connection: &mut Connection) -> Result<(), Error> {
    connection.execute("INSERT INTO leader SELECT 0, 0, 1 WHERE NOT EXISTS (SELECT 1 FROM leader)", &[]).await.map(drop)
}

/// It cannot change during a transaction, since an election takes the same lock. Fails if this
/// release may write no more.
pub(super) async fn newest(connection: &mut Connection) -> Result<Epoch, Error> {
    let query = "SELECT epoch FROM leader WHERE oldest_writer <= $1";
    let epoch = connection.fetch(query, &[Value::Integer(migrations::version())]).await?.pop();
    epoch
        .map(|(epoch,)| Epoch(epoch))
        .ok_or_else(|| Error("a newer release has migrated the database; upgrade this replica".into()))
}

/// This replica's time as the leader.
pub struct Term {
    /// Writes through this are refused once another replica has been elected.
    pub store: Store,
    pub epoch: Epoch,
    lease: Duration,
    /// When the lease was last extended, or a moment before.
    renewed: Instant,
}

impl Store {
    /// Returns once this replica leads, with all that its predecessors wrote in the snapshot.
    pub async fn win_election(&self, lease: Duration) -> Term {
        let mut resignations = self.signals.leader.subscribe();
        loop {
            match timeout(lease, self.stand(lease)).await {
                Ok(Ok(Some(term))) => return term,
                Ok(Err(error)) => tracing::debug!(%error, "cannot stand for election"),
                _ => {}
            }
            let _ = timeout(lease / 16, resignations.changed()).await;
        }
    }

    async fn stand(&self, lease: Duration) -> Result<Option<Term>, Error> {
        let vacancy = format!("SELECT epoch FROM leader WHERE expires < {NOW}");
        if self.database.connection().await?.fetch::<(i64,)>(&vacancy, &[]).await?.is_empty() {
            return Ok(None);
        }
        // A replica that cannot read the others' transactions must not become the leader.
        self.catch_up().await?;
        let mut connection = self.database.private_connection().await?;
        begin_shared(&mut connection).await?;
        newest(&mut connection).await?;
        let renewed = Instant::now();
        let take =
            format!("UPDATE leader SET epoch = epoch + 1, expires = {NOW} + $1 WHERE expires < {NOW} RETURNING epoch");
        let won = connection.fetch(&take, &[Value::Integer(lease.as_millis() as i64)]).await?.pop();
        connection.script("COMMIT").await?;
        let Some(epoch) = won.map(|(epoch,)| Epoch(epoch)) else { return Ok(None) };
        self.catch_up().await?;
        Ok(Some(Term { store: Self { epoch: Some(epoch), ..self.clone() }, epoch, lease, renewed }))
    }
}

impl Term {
    /// Renews the lease, and returns only once it is lost or has run out.
    pub async fn keep(&mut self) {
        let renew = format!("UPDATE leader SET expires = {NOW} + $2 WHERE epoch = $1 AND oldest_writer <= $3");
        let values = [self.epoch.0, self.lease.as_millis() as i64, migrations::version()].map(Value::Integer);
        loop {
            let renewal = async {
                sleep(self.lease / 8).await;
                let asked = Instant::now();
                // A leader whose writer is stuck publishes nothing, and must make way.
                self.store.catch_up().await?;
                let renewed = self.store.database.connection().await?.execute(&renew, &values).await?;
                Ok::<_, Error>((renewed > 0).then_some(asked))
            };
            match timeout_at(self.renewed + self.lease, renewal).await {
                Ok(Ok(None)) | Err(_) => return,
                Ok(Ok(Some(asked))) => self.renewed = asked,
                Ok(Err(error)) => tracing::debug!(%error, "cannot renew the leader's lease"),
            }
        }
    }

    /// Lets another replica take over at once.
    pub async fn resign(self) -> Result<(), Error> {
        let mut connection = self.store.database.connection().await?;
        connection.execute("UPDATE leader SET expires = 0 WHERE epoch = $1", &[Value::Integer(self.epoch.0)]).await?;
        connection.script("NOTIFY sheaf, 'leader'").await
    }
}
