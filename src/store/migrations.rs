//! The files in `migrations/`. sqlx's macro could list them, but it compiles all of sqlx a second time.

use sqlx::{
    SqlStr,
    migrate::{Migration, MigrationType, Migrator},
};

/// Each file's number, name and text.
const FILES: &[(i64, &str, &str)] = &[
    (1, "initial", include_str!("../../migrations/0001_initial.sql")),
    (2, "holds", include_str!("../../migrations/0002_holds.sql")),
];

pub fn migrator() -> Migrator {
    let migration = |&(number, name, sql): &(i64, &'static str, &'static str)| {
        Migration::new(number, name.into(), MigrationType::Simple, SqlStr::from_static(sql), false)
    };
    Migrator::with_migrations(FILES.iter().map(migration).collect())
}

/// The number of this release's last migration.
pub fn version() -> i64 {
    FILES.last().map_or(0, |(number, ..)| *number)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_list_has_every_file_as_sqlx_reads_it() {
        let directory = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("migrations");
        let identities = |migrator: Migrator| -> Vec<_> {
            migrator.iter().map(|it| (it.version, it.description.clone(), it.checksum.clone(), it.no_tx)).collect()
        };
        assert_eq!(identities(migrator()), identities(Migrator::new(directory).await.unwrap()));
    }
}
