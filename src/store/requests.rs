//! What only the leader can do is asked of it through the database, so replicas need no addresses.

use std::collections::HashSet;

use futures_util::{StreamExt, stream::FuturesUnordered};
use tokio::time::timeout;

use super::{
    Error, Store,
    database::{Connection, Value},
    signals::LOOK_ANYWAY,
};
use crate::support::{clock, hash::random_id};

const MAX_UNDERWAY: usize = 1024;
/// The age in milliseconds at which a request is dropped, since its sender no longer waits.
const KEPT_OPEN: i64 = 3_600_000;
const KEPT_ANSWERED: i64 = 60_000;

/// A request that the leader, or the next one, will see.
pub struct PostedRequest {
    store: Store,
    id: String,
}

impl Store {
    pub async fn post(&self, request: &str) -> Result<PostedRequest, Error> {
        // A server without replicas has no other leader to ask.
        let id = self.is_shared().then(random_id).ok_or_else(Error::stopped)?;
        let insert = "WITH posted AS (INSERT INTO requests VALUES ($1, $2, $3)) SELECT pg_notify('sheaf', 'request')";
        let values = [Value::Text(&id), Value::Integer(clock::now().as_millisecond()), Value::Text(request)];
        self.database.connection().await?.execute(insert, &values).await?;
        Ok(PostedRequest { store: self.clone(), id })
    }

    /// Answers requests for as long as it is polled. One that a leader leaves open goes to the next.
    pub async fn answer_requests<F: Future<Output = String>>(&self, answer: impl Fn(String) -> F) {
        let (mut posted, mut taken) = (self.signals.request.subscribe(), HashSet::<String>::new());
        let (mut underway, mut ticks) = (FuturesUnordered::new(), tokio::time::interval(LOOK_ANYWAY));
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                Some((id, reply)) = underway.next() => {
                    let (id, reply): (String, String) = (id, reply);
                    // If this fails, the request is taken up again.
                    let _ = self.store_answer(&id, &reply).await;
                    taken.remove(&id);
                    continue;
                }
                _ = posted.changed() => {}
                _ = ticks.tick() => {}
            }
            for (id, request) in self.open_requests().await.unwrap_or_default() {
                if taken.len() < MAX_UNDERWAY && taken.insert(id.clone()) {
                    let reply = answer(request);
                    underway.push(async move { (id, reply.await) });
                }
            }
        }
    }

    async fn open_requests(&self) -> Result<Vec<(String, String)>, Error> {
        let query = "SELECT id, body FROM requests WHERE answer IS NULL ORDER BY time LIMIT $1";
        let open = self.database.connection().await?.fetch(query, &[Value::Integer(MAX_UNDERWAY as i64)]).await?;
        // A request may be about an object that was written just before it.
        if open.is_empty() { Ok(open) } else { self.catch_up().await.map(|()| open) }
    }

    async fn store_answer(&self, id: &str, answer: &str) -> Result<(), Error> {
        let update = "WITH answered AS (UPDATE requests SET answer = $2, time = $3 WHERE id = $1) SELECT pg_notify('sheaf', 'answer')";
        let values = [Value::Text(id), Value::Text(answer), Value::Integer(clock::now().as_millisecond())];
        self.database.connection().await?.execute(update, &values).await.map(drop)
    }
}

pub(super) async fn prune(connection: &mut Connection) -> Result<(), Error> {
    let limits = [KEPT_OPEN, KEPT_ANSWERED].map(|age| Value::Integer(clock::now().as_millisecond() - age));
    connection
        .execute("DELETE FROM requests WHERE time < $1 OR (time < $2 AND answer IS NOT NULL)", &limits)
        .await
        .map(drop)
}

impl PostedRequest {
    /// Waits for the answer, through any outage and any change of leader.
    pub async fn answer(self) -> String {
        let mut answered = self.store.signals.answer.subscribe();
        loop {
            if let Ok(Some(answer)) = self.collect().await {
                return answer;
            }
            let _ = timeout(LOOK_ANYWAY, answered.changed()).await;
        }
    }

    async fn collect(&self) -> Result<Option<String>, Error> {
        let (mut connection, id) = (self.store.database.connection().await?, [Value::Text(&self.id)]);
        let answer = connection.fetch("SELECT answer FROM requests WHERE id = $1", &id).await?.pop();
        let Some((Some(answer),)) = answer else { return Ok(None) };
        drop(connection);
        // This replica's snapshot must have the writes that the leader made before it answered.
        self.store.catch_up().await?;
        let _ = self.store.database.connection().await?.execute("DELETE FROM requests WHERE id = $1", &id).await;
        Ok(Some(answer))
    }
}
