//! Opens a store, and keeps its snapshot up to date.

use std::{path::Path, sync::Arc};

use tokio::{sync::mpsc, time::timeout};

use super::{
    Error, Secrets, Store,
    database::Database,
    election,
    event::RecentEvents,
    reserve::DiskReserve,
    settings,
    signals::{self, LOOK_ANYWAY, Signals},
    transaction::Session,
    writer::{self, Writer},
};

pub enum Location<'a> {
    Sqlite(&'a Path),
    /// `scope` says in words which objects the replicas serve. All must say the same.
    Postgres {
        url: &'a str,
        scope: &'a str,
    },
}

impl Store {
    /// Creates and migrates the database as needed. The store works for as long as the future is
    /// polled, and that ends only if it cannot go on.
    pub async fn open(
        location: Location<'_>,
        secrets: Secrets,
    ) -> Result<(Self, impl Future<Output = ()> + use<>), Error> {
        let (database, reserve) = match location {
            Location::Sqlite(path) => {
                (Database::sqlite(path).await?, Some(DiskReserve::new(path.with_extension("reserve"))))
            }
            Location::Postgres { url, .. } => (Database::postgres(url).await?, None),
        };
        let mut session = Session::new(database.clone(), reserve);
        let connection = session.begin().await?;
        if let Location::Postgres { scope, .. } = location {
            settings::check_scope(connection, scope).await?;
            election::prepare(connection).await?;
        }
        if let Secrets::Sealed(keys) = &secrets {
            if database.is_shared() {
                settings::check_key(connection, keys).await?;
            }
            settings::rotate_key(connection, keys).await?;
        }
        let identity = settings::identity(connection).await?.into();
        let (recent, signals) = (Arc::new(RecentEvents::default()), Arc::new(Signals::default()));
        let writer = Writer::open(session, secrets, recent.clone()).await?;
        let (tasks, queue) = mpsc::channel(writer::MAX_BATCH);
        let store = Self { database, identity, tasks, snapshots: writer.snapshots(), recent, signals, epoch: None };
        let follower = store.clone();
        Ok((store, async move {
            tokio::select! {
                () = writer.run(queue) => {}
                () = follower.follow_replicas() => {}
            }
        }))
    }

    async fn follow_replicas(&self) {
        let Database::Postgres(pool) = &self.database else { return std::future::pending().await };
        let mut commits = self.signals.journal.subscribe();
        let replay = async {
            loop {
                let _ = timeout(LOOK_ANYWAY, commits.changed()).await;
                // The writer logs what fails.
                let _ = self.catch_up().await;
            }
        };
        tokio::join!(signals::listen(pool.clone(), self.signals.clone()), replay);
    }
}
