//! Opens a database and runs operations on it. The queries are in a file per table.

mod claim;
mod faults;
mod postgres;

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use sqlx::any::{AnyConnectOptions, AnyPoolOptions};
use sqlx::{AnyConnection, AnyPool, ConnectOptions, Connection, Executor};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::OnceCell;
use tokio::time::timeout;

use self::claim::Claim;
use self::faults::Faults;
use crate::sql::Statement;
use crate::sqlite::FileId;
use crate::{Cipher, Database, Error, Result, schema, sqlite};

pub use self::claim::Sharing;
pub use self::faults::StoreHealth;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// The deadline of one operation, so that a silent connection cannot block its caller for ever.
const OPERATION_TIMEOUT: Duration = Duration::from_secs(20);
const MIGRATION_TIMEOUT: Duration = Duration::from_secs(300);

/// What a store may do to its database.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Access {
    Read,
    Write,
    Migrate,
}

/// A handle to the database, cheap to clone. It connects on first use, and again after any outage.
#[derive(Clone)]
pub struct Store {
    database: Database,
    access: Access,
    options: AnyConnectOptions,
    pool: AnyPool,
    /// Connections for writes that are acknowledged to a client. These writes are on disk when they return.
    durable_pool: AnyPool,
    /// This is set once the database is open. For SQLite it identifies the file that was opened.
    opened: Arc<OnceCell<Option<FileId>>>,
    pub(crate) claim: Option<Arc<Claim>>,
    pub(crate) cipher: Option<Cipher>,
    pub(crate) faults: Arc<Mutex<Faults>>,
    /// Identifies this run in the rows that it writes, so that a restart within a slot loses no demand.
    pub(crate) writer: i64,
}

impl Store {
    /// Returns a store that creates or migrates the database on first use.
    pub fn new(database: Database) -> Result<Self> {
        Self::with_access(database, Access::Migrate)
    }

    /// Returns a store that writes to an existing database, but does not change its schema.
    pub fn read_write(database: Database) -> Result<Self> {
        Self::with_access(database, Access::Write)
    }

    /// Returns a store that only reads. It never creates, migrates or checkpoints the database.
    pub fn read_only(database: Database) -> Result<Self> {
        Self::with_access(database, Access::Read)
    }

    fn with_access(database: Database, access: Access) -> Result<Self> {
        let options = connect_options(&database, access)?;
        let pool = |connections: u32, pragmas: &'static str| {
            let mut pool = AnyPoolOptions::new().max_connections(connections).acquire_timeout(CONNECT_TIMEOUT);
            if matches!(database, Database::Sqlite(_)) {
                pool = pool.after_connect(move |connection, _| {
                    Box::pin(async move {
                        connection.execute(sqlite::PRAGMAS).await?;
                        connection.execute(pragmas).await.map(drop)
                    })
                });
            }
            pool.connect_lazy_with(options.clone())
        };
        Ok(Self {
            durable_pool: pool(2, "PRAGMA synchronous = FULL"),
            // With a write-ahead log, a power cut can lose the latest writes but cannot corrupt the database.
            pool: pool(4, "PRAGMA synchronous = NORMAL; PRAGMA journal_size_limit = 67108864"),
            database,
            access,
            options,
            opened: Arc::default(),
            claim: None,
            cipher: None,
            faults: Arc::default(),
            writer: rand::random_range(1..i64::MAX),
        })
    }

    /// Makes this a gateway's store, which locks the database. Opening it fails while another gateway holds the lock,
    /// unless both share it.
    pub fn for_gateway(self, sharing: Sharing) -> Self {
        Self { claim: Some(Arc::new(Claim::new(sharing))), ..self }
    }

    /// Sets the cipher for asynchronous calls. Without a cipher they cannot be stored or leased.
    pub fn with_cipher(self, cipher: Option<Cipher>) -> Self {
        Self { cipher, ..self }
    }

    /// Returns a store for the same database with its own connections, for use on another runtime.
    pub fn with_own_connections(&self) -> Result<Self> {
        let Self { pool, durable_pool, .. } = Self::with_access(self.database.clone(), self.access)?;
        Ok(Self { pool, durable_pool, ..self.clone() })
    }

    /// Returns the location of the database.
    pub fn database(&self) -> &Database {
        &self.database
    }

    /// Prepares the database for use. Another program's database, or a later release's, is refused and left unchanged.
    pub async fn open(&self) -> Result<()> {
        let opening = async {
            match self.access {
                Access::Read | Access::Write => self.open_existing().await?,
                Access::Migrate => self.create_or_migrate().await?,
            }
            Ok(self.database.path().and_then(FileId::of))
        };
        self.opened.get_or_try_init(|| opening).await.map(drop)
    }

    /// Returns whether [`open`](Self::open) has succeeded.
    pub fn is_open(&self) -> bool {
        self.opened.initialized()
    }

    /// Waits for operations under way, and disconnects.
    pub async fn close(&self) {
        self.pool.close().await;
        self.durable_pool.close().await;
    }

    /// Opens a connection outside the pools.
    pub(crate) async fn connect(&self) -> Result<AnyConnection> {
        connect(&self.options).await
    }

    async fn open_existing(&self) -> Result<()> {
        if self.database.path().is_some_and(|path| matches!(path.try_exists(), Ok(false))) {
            return Err(Error::Empty);
        }
        within(OPERATION_TIMEOUT, postgres::check_server(self)).await?;
        schema::check_readable(self.stored_version().await?)
    }

    async fn create_or_migrate(&self) -> Result<()> {
        if let Some(path) = self.database.path() {
            // Check with a reader first, because a writer would checkpoint the file on closing. Other errors are
            // ignored here, since a writer may get past them, for example by rolling back a journal.
            if let Err(error @ (Error::Foreign | Error::Newer { .. })) = self.stored_version().await {
                return Err(error);
            }
            handle_sigxfsz();
            sqlite::create_private(path)?;
        }
        within(OPERATION_TIMEOUT, postgres::check_server(self)).await?;
        self.take_claim().await?;
        let mut connection = self.connect().await?;
        let migrated = within(MIGRATION_TIMEOUT, schema::migrate(&self.database, &mut connection)).await;
        migrated.and(connection.close().await.map_err(Error::from))
    }

    /// Returns the schema version without writing anything.
    pub(crate) async fn stored_version(&self) -> Result<i64> {
        let mut connection = connect(&connect_options(&self.database, Access::Read)?).await?;
        let version = within(OPERATION_TIMEOUT, schema::version(&self.database, &mut connection)).await;
        let _ = connection.close().await;
        version
    }

    /// Runs one statement, and returns whether it changed any row.
    pub(crate) async fn changes_a_row(&self, statement: Statement<'_>) -> Result<bool> {
        self.with(async |pool| Ok(statement.execute(pool).await?.rows_affected() > 0)).await
    }

    /// Runs one statement, whose change survives a power cut.
    pub(crate) async fn commit(&self, statement: Statement<'_>) -> Result<()> {
        self.durably(async |pool| Ok(statement.execute(pool).await.map(drop)?)).await
    }

    /// Like [`with`](Self::with), but the commits survive a power cut.
    pub(crate) async fn durably<'a, T, F>(&'a self, operation: impl FnOnce(&'a AnyPool) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        self.with(|_| operation(&self.durable_pool)).await
    }

    /// Opens the database and runs one operation with a deadline. A failure is counted, and logged unless it is an
    /// outage.
    pub(crate) async fn with<'a, T, F>(&'a self, operation: impl FnOnce(&'a AnyPool) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let result = match self.ready().await {
            Ok(()) => within(OPERATION_TIMEOUT, operation(&self.pool)).await,
            Err(error) => Err(error),
        };
        result.inspect_err(|error| self.report(error))
    }

    /// Opens the database, and checks that the file has not been replaced and that no other gateway holds the lock.
    async fn ready(&self) -> Result<()> {
        self.open().await?;
        if let (Some(path), Some(Some(file))) = (self.database.path(), self.opened.get()) {
            file.check_is_at(path)?;
        }
        if self.claim.as_ref().is_some_and(|claim| claim.is_lost()) { Err(Error::Claimed) } else { Ok(()) }
    }
}

/// Makes a write beyond the file size limit fail as it does on a full disk. By default SIGXFSZ ends the process. A
/// handler is used because children would inherit an ignored signal. Call this within a Tokio runtime.
pub fn handle_sigxfsz() {
    // Tokio never removes a handler that it has installed.
    let _ = signal(SignalKind::from_raw(libc::SIGXFSZ));
}

fn connect_options(database: &Database, access: Access) -> Result<AnyConnectOptions> {
    sqlx::any::install_default_drivers();
    let url = match database {
        Database::Sqlite(path) if access == Access::Read => sqlite::read_only_url(path),
        Database::Sqlite(path) => sqlite::url(path),
        Database::Postgres(url) => postgres::driver_url(url)?.into(),
    };
    Ok(url.parse::<AnyConnectOptions>()?.disable_statement_logging())
}

async fn connect(options: &AnyConnectOptions) -> Result<AnyConnection> {
    let mut connection = timeout(CONNECT_TIMEOUT, options.connect()).await.map_err(|_| Error::TimedOut)??;
    if options.database_url.scheme() == "sqlite" {
        connection.execute(sqlite::PRAGMAS).await?;
    }
    Ok(connection)
}

pub(crate) async fn within<T>(deadline: Duration, operation: impl Future<Output = Result<T>>) -> Result<T> {
    timeout(deadline, operation).await.map_err(|_| Error::TimedOut)?
}
