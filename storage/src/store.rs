//! Opens a database and keeps its schema current. The queries are in a file per table.

use std::sync::Arc;
use std::time::Duration;

use sqlx::any::{AnyConnectOptions, AnyPoolOptions};
use sqlx::migrate::Migrator;
use sqlx::{AnyConnection, AnyPool, ConnectOptions, Connection, Executor};
use tokio::sync::OnceCell;

use crate::{Database, Error, Result};

static SQLITE_MIGRATIONS: Migrator = sqlx::migrate!("../migrations/sqlite");
static POSTGRES_MIGRATIONS: Migrator = sqlx::migrate!("../migrations/postgres");

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// A connection that has gone silent must not hold its caller for ever.
const OPERATION_TIMEOUT: Duration = Duration::from_secs(20);
const MIGRATION_TIMEOUT: Duration = Duration::from_secs(300);

/// A handle to the database, cheap to clone. It connects on first use, and again after any outage.
#[derive(Clone)]
pub struct Store {
    database: Database,
    options: AnyConnectOptions,
    pool: AnyPool,
    /// For writes that somebody is promised: they are on the disk when they return.
    durable_pool: AnyPool,
    migrated: Arc<OnceCell<()>>,
    /// Names this run in the rows that it writes, so that a restart within a slot loses no demand.
    pub(crate) writer: i64,
}

impl Store {
    /// Touches nothing yet.
    pub fn new(database: Database) -> Result<Self> {
        sqlx::any::install_default_drivers();
        let options = database.driver_url().parse::<AnyConnectOptions>()?.disable_statement_logging();
        let pool = |connections: u32, pragmas: &'static str| {
            let mut pool = AnyPoolOptions::new().max_connections(connections).acquire_timeout(CONNECT_TIMEOUT);
            if matches!(database, Database::Sqlite(_)) {
                pool = pool.after_connect(move |connection, _| {
                    Box::pin(async move { connection.execute(pragmas).await.map(drop) })
                });
            }
            pool.connect_lazy_with(options.clone())
        };
        let durable_pool = pool(2, "PRAGMA synchronous = FULL");
        // With a write-ahead log this can lose the last moments in a power cut, but never corrupts.
        let pool = pool(4, "PRAGMA synchronous = NORMAL; PRAGMA journal_size_limit = 67108864");
        let writer = rand::random_range(1..i64::MAX);
        Ok(Self { database, options, pool, durable_pool, migrated: Arc::default(), writer })
    }

    /// The same database with connections of its own, for use on another runtime.
    pub fn apart(&self) -> Result<Self> {
        Ok(Self { migrated: self.migrated.clone(), writer: self.writer, ..Self::new(self.database.clone())? })
    }

    /// Where it is.
    pub fn database(&self) -> &Database {
        &self.database
    }

    /// Creates the database or brings its schema up to date. One from a later release is refused, untouched.
    pub async fn open(&self) -> Result<()> {
        self.migrated.get_or_try_init(|| self.migrate()).await.copied()
    }

    /// Whether [`open`](Self::open) has succeeded.
    pub fn is_open(&self) -> bool {
        self.migrated.initialized()
    }

    /// In place of [`open`](Self::open), for a reader: it creates nothing, and refuses a database that is not ours.
    pub async fn open_as_it_is(&self) -> Result<()> {
        let check = async {
            let mut connection = self.connect().await?;
            let has_schema = tokio::time::timeout(OPERATION_TIMEOUT, self.has_schema(&mut connection)).await;
            connection.close().await?;
            if has_schema.map_err(|_| Error::TimedOut)?? { Ok(()) } else { Err(Error::Foreign) }
        };
        self.migrated.get_or_try_init(|| check).await.copied()
    }

    /// Waits for operations under way, and disconnects.
    pub async fn close(&self) {
        self.pool.close().await;
        self.durable_pool.close().await;
    }

    async fn connect(&self) -> Result<AnyConnection> {
        Ok(tokio::time::timeout(CONNECT_TIMEOUT, self.options.connect()).await.map_err(|_| Error::TimedOut)??)
    }

    async fn migrate(&self) -> Result<()> {
        let mut connection = self.connect().await?;
        let migrating = tokio::time::timeout(MIGRATION_TIMEOUT, self.migrate_on(&mut connection));
        let migrated = migrating.await.map_err(|_| Error::TimedOut)?;
        migrated.and(connection.close().await.map_err(Error::from))
    }

    fn migrations(&self) -> &'static Migrator {
        if matches!(self.database, Database::Sqlite(_)) { &SQLITE_MIGRATIONS } else { &POSTGRES_MIGRATIONS }
    }

    /// Whether it has had any migration. A version from a later release is an error.
    async fn has_schema(&self, connection: &mut AnyConnection) -> Result<bool> {
        let has_history = match self.database {
            Database::Sqlite(_) => "SELECT 1 FROM sqlite_master WHERE name = '_sqlx_migrations'",
            Database::Postgres(_) => "SELECT 1 WHERE to_regclass('_sqlx_migrations') IS NOT NULL",
        };
        if connection.fetch_optional(has_history).await?.is_none() {
            return Ok(false);
        }
        let known = self.migrations().iter().map(|migration| migration.version).max().unwrap_or(0);
        let latest = sqlx::query_scalar("SELECT COALESCE(MAX(version), 0) FROM _sqlx_migrations");
        let found: i64 = latest.fetch_one(&mut *connection).await?;
        if found > known { Err(Error::Newer { found, known }) } else { Ok(true) }
    }

    async fn migrate_on(&self, connection: &mut AnyConnection) -> Result<()> {
        self.has_schema(connection).await?;
        if matches!(self.database, Database::Sqlite(_)) {
            connection.execute("PRAGMA journal_mode = WAL").await?;
        }
        self.migrations().run_direct(None, connection, false).await.map_err(Error::Migration)
    }

    /// Like [`with`](Self::with), and what it commits survives a power cut.
    pub(crate) async fn durably<'a, T, F>(&'a self, operation: impl FnOnce(&'a AnyPool) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        self.with(|_| operation(&self.durable_pool)).await
    }

    /// Runs one operation on an open database, within a deadline.
    pub(crate) async fn with<'a, T, F>(&'a self, operation: impl FnOnce(&'a AnyPool) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        self.open().await?;
        tokio::time::timeout(OPERATION_TIMEOUT, operation(&self.pool)).await.map_err(|_| Error::TimedOut)?
    }
}
