//! The binary against a real Git server. Needs only git, GNU tar, openssl and a shell.

#[path = "../support/mod.rs"]
mod support;

mod access;
mod agents;
mod api;
mod bad_days;
mod bombs;
mod build;
mod build_sets;
mod cleartext;
mod commands;
mod cost;
mod credentials;
mod dashboard;
mod directories;
mod doctor;
mod emptied;
mod explain;
mod fairness;
mod filters;
mod history;
mod holds;
mod hooks;
mod import;
mod import_checkout;
mod import_editing;
mod import_ordered;
mod includes;
mod layout;
mod leaks;
mod lfs;
mod limits;
mod memory;
mod metrics;
mod narrowing;
mod ordering;
mod pieces;
mod placement;
mod preview;
mod progress;
mod promotion;
mod random_directories;
mod remotes;
mod retention;
mod retries;
mod rig;
mod roles;
mod saved_files;
mod set_commands;
mod sets;
mod shared_mirrors;
mod slow_builds;
mod spelling;
mod store;
mod submodules;
mod targets;
mod tls;
mod unpacking;
mod upgrades;
mod values;
mod verdicts;

use std::{fs, path::Path};

use sqlx::{Connection, SqliteConnection};
use support::server::Server;

/// What the store's tests run on: SQLite, in the directory of a server that has stopped.
struct Database;

impl Database {
    const NAME: &str = "sqlite";

    fn start() -> Self {
        Self
    }

    fn args(&self) -> Vec<&str> {
        Vec::new()
    }

    fn sql(&self, server: &Server, statement: &'static str) {
        tokio::runtime::Runtime::new().unwrap().block_on(async {
            let mut connection = SqliteConnection::connect(server.data("sheaf.db").to_str().unwrap()).await.unwrap();
            sqlx::raw_sql(statement).execute(&mut connection).await.unwrap();
            connection.close().await.unwrap();
        });
    }

    fn backup(&self, server: &Server) -> Vec<u8> {
        self.sql(server, "PRAGMA wal_checkpoint(TRUNCATE)");
        fs::read(server.data("sheaf.db")).unwrap()
    }

    fn restore(&self, data: &Path, backup: &[u8]) {
        ["sheaf.db-wal", "sheaf.db-shm"].into_iter().for_each(|file| drop(fs::remove_file(data.join(file))));
        fs::write(data.join("sheaf.db"), backup).unwrap();
    }
}
