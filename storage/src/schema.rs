//! Checks that a database belongs to Preheat, and migrates its schema.

use sqlx::migrate::Migrator;
use sqlx::{AnyConnection, AnyPool, Connection, Executor};

use crate::{Database, Error, Result, sqlite};

/// The schema version of release 0.1.0. Readers can work without the tables that later migrations add.
const OLDEST_READABLE: i64 = 5;
/// The first schema version whose files were created readable only by their owner.
const FIRST_PRIVATE: i64 = 7;
/// The table in which sqlx lists the migrations that it has applied, for any program that uses it.
pub(crate) const HISTORY: &str = "_sqlx_migrations";

pub(crate) fn migrations(is_sqlite: bool) -> Migrator {
    let mut migrations =
        if is_sqlite { sqlx::migrate!("../migrations/sqlite") } else { sqlx::migrate!("../migrations/postgres") };
    // The migrator's lock belongs to a session, so behind a pooler it would never be released.
    migrations.set_locking(false);
    migrations
}

fn latest(migrations: &Migrator) -> i64 {
    migrations.iter().map(|migration| migration.version).max().unwrap_or(0)
}

/// Returns the schema version, which is 0 for a new database. Fails for another program's database or a later
/// release's.
pub(crate) async fn version(database: &Database, connection: &mut AnyConnection) -> Result<i64> {
    // A Postgres database may hold extensions' tables, so only the migration history shows who owns it.
    let names = match database {
        Database::Sqlite(_) => "SELECT name FROM sqlite_master WHERE name NOT LIKE 'sqlite_%'",
        Database::Postgres(_) => {
            "SELECT CAST('_sqlx_migrations' AS TEXT) WHERE to_regclass('_sqlx_migrations') IS NOT NULL"
        }
    };
    let names: Vec<String> = sqlx::query_scalar(names).fetch_all(&mut *connection).await?;
    let mut applied: Vec<(i64, Vec<u8>)> = Vec::new();
    if names.iter().any(|name| name == HISTORY) {
        applied = sqlx::query_as("SELECT version, checksum FROM _sqlx_migrations").fetch_all(connection).await?;
    }
    if applied.is_empty() && names.iter().all(|name| name == HISTORY) {
        return Ok(0);
    }
    let ours = migrations(database.path().is_some());
    if !applied.iter().any(|(_, checksum)| ours.iter().any(|migration| *migration.checksum == **checksum)) {
        return Err(Error::Foreign);
    }
    let (found, known) = (applied.iter().map(|(version, _)| *version).max().unwrap_or(0), latest(&ours));
    if found > known { Err(Error::Newer { found, known }) } else { Ok(found) }
}

/// Whether a migration has been applied. A reader of an older database must do without its tables.
pub(crate) async fn is_applied(pool: &AnyPool, migration: i64) -> Result<bool> {
    let applied = sqlx::query("SELECT 1 FROM _sqlx_migrations WHERE version = $1").bind(migration);
    Ok(applied.fetch_optional(pool).await?.is_some())
}

/// Fails unless a database of this version can be used without a migration.
pub(crate) fn check_readable(version: i64) -> Result<()> {
    match version {
        0 => Err(Error::Empty),
        OLDEST_READABLE.. => Ok(()),
        found => Err(Error::Older { found }),
    }
}

pub(crate) async fn migrate(database: &Database, connection: &mut AnyConnection) -> Result<()> {
    let (found, migrations) = (version(database, connection).await?, migrations(database.path().is_some()));
    if let Some(path) = database.path() {
        sqlite::make_private(path, found < FIRST_PRIVATE);
        connection.execute("PRAGMA journal_mode = WAL").await?;
    }
    // A gateway and a scaler may start at the same moment. The second waits here, and then finds nothing to do.
    let begin = match database {
        _ if found == latest(&migrations) => "BEGIN",
        Database::Sqlite(_) => "BEGIN IMMEDIATE",
        // The first key is "heat" in ASCII.
        Database::Postgres(_) => "BEGIN; SELECT pg_advisory_xact_lock(1751474548, 1)",
    };
    let mut transaction = connection.begin_with(begin).await?;
    migrations.run_direct(None, &mut *transaction, false).await?;
    Ok(transaction.commit().await?)
}
