//! Storage errors, classified by whether a retry can help.

use std::io;

use sqlx::migrate::MigrateError;

use crate::postgres_errors;

const SQLITE_BUSY: u32 = 5;
const SQLITE_CORRUPT: u32 = 11;
const SQLITE_NOTADB: u32 = 26;

/// The result of a storage operation.
pub type Result<T> = std::result::Result<T, Error>;

/// Why a storage operation failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A later release has migrated the database.
    #[error(
        "the database has schema version {found}, but this release supports only up to {known}; use a newer release"
    )]
    Newer {
        /// The database's schema version.
        found: i64,
        /// The latest schema version that this release supports.
        known: i64,
    },
    /// The database must be migrated before it can be read, and this store does not migrate.
    #[error("the database has the old schema version {found}; start the gateway or the scaler to bring it up to date")]
    Older {
        /// The database's schema version.
        found: i64,
    },
    /// The database has no tables yet, and this store does not create them.
    #[error("it is not a Preheat database yet, because nothing has run with it")]
    Empty,
    /// The database holds only another program's tables.
    #[error("it is not a Preheat database: it holds another program's tables, and was left unchanged")]
    Foreign,
    /// Another gateway is using the database.
    #[error("another gateway is using it; give each gateway its own `database`")]
    Claimed,
    /// The database cannot be moved, because another program has it open.
    #[error("another program has it open; stop the gateway and the scaler that use it")]
    InUse,
    /// The file was deleted after it was opened.
    #[error("the file was deleted while in use; restore it from a backup if you have one, and restart Preheat")]
    Deleted,
    /// The file was replaced by another after it was opened.
    #[error("the file was deleted and replaced while in use; restart Preheat")]
    Replaced,
    /// The server, a pooler or the URL is set up in a way that cannot work.
    #[error("{0}")]
    Setup(String),
    /// There is no key to encrypt asynchronous calls with.
    #[error("asynchronous calls cannot be used without the key in `state_folder`")]
    NoKey,
    /// The database did not answer in time.
    #[error("the database did not answer in time")]
    TimedOut,
    /// The database file cannot be created, opened or locked.
    #[error("{0}")]
    File(io::Error),
    /// The database rejected a statement, or could not be reached.
    #[error("{}", .0.as_database_error().map_or_else(|| .0.to_string(), |refusal| refusal.message().to_owned()))]
    Sql(sqlx::Error),
    /// The schema could not be brought up to date.
    #[error("{0}")]
    Migration(MigrateError),
    /// A stored value does not have the form that it should.
    #[error("a stored value is damaged: {0}")]
    Damaged(String),
}

impl Error {
    /// Returns whether an operator must fix the cause. A database that is locked, full or unreachable may recover by
    /// itself.
    pub fn is_permanent(&self) -> bool {
        match self {
            // A scaler that exited and was restarted would hide the deletion by creating a new, empty file.
            Self::TimedOut | Self::Deleted | Self::InUse => false,
            Self::File(error) => !matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded),
            Self::Sql(error)
            | Self::Migration(MigrateError::Execute(error) | MigrateError::ExecuteMigration(error, _)) => {
                is_misconfiguration(error)
            }
            _ => true,
        }
    }

    /// Returns whether stored data has been lost or cannot be read.
    pub(crate) fn is_damage(&self) -> bool {
        // The codes mean: no such table, no such column, corrupt data and corrupt index.
        const POSTGRES: [&str; 4] = ["42P01", "42703", "XX001", "XX002"];
        const SQLITE: [&str; 3] = ["no such table", "no such column", "has no column named"];
        match self {
            Self::Damaged(_) | Self::Deleted | Self::Replaced => true,
            Self::Sql(sqlx::Error::ColumnDecode { .. } | sqlx::Error::Decode(_)) => true,
            Self::Sql(sqlx::Error::Database(error)) => {
                matches!(self.sqlite_code(), Some(SQLITE_CORRUPT | SQLITE_NOTADB))
                    || SQLITE.iter().any(|words| error.message().contains(words))
                    || error.code().is_some_and(|code| POSTGRES.contains(&&*code))
            }
            _ => false,
        }
    }

    /// Returns whether the database is only locked or unreachable.
    pub(crate) fn is_outage(&self) -> bool {
        self.is_busy() || matches!(self, Self::TimedOut | Self::Sql(sqlx::Error::Io(_) | sqlx::Error::PoolClosed))
    }

    pub(crate) fn is_busy(&self) -> bool {
        self.sqlite_code() == Some(SQLITE_BUSY)
    }

    /// Returns SQLite's primary result code, which is the low byte of the extended code that the driver reports.
    fn sqlite_code(&self) -> Option<u32> {
        let Self::Sql(sqlx::Error::Database(error)) = self else { return None };
        error.try_downcast_ref::<sqlx::sqlite::SqliteError>()?;
        error.code()?.parse::<u32>().ok().map(|code| code & 0xff)
    }
}

fn is_misconfiguration(error: &sqlx::Error) -> bool {
    // The codes mean: read-only, cannot be opened, and not a database.
    const SQLITE: [&str; 3] = ["8", "14", "26"];
    // The codes mean: login refused (two codes), no such database, no privilege, and a table name already taken.
    const POSTGRES: [&str; 5] = ["28000", "28P01", "3D000", "42501", "42P07"];
    match error {
        sqlx::Error::Configuration(_) | sqlx::Error::Tls(_) => true,
        sqlx::Error::Database(error) => {
            error.code().is_some_and(|code| SQLITE.contains(&&*code) || POSTGRES.contains(&&*code))
        }
        _ => false,
    }
}

// `#[from]` is not used because these errors print their own causes, which an error chain would then repeat.
impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        match postgres_errors::explain(&error) {
            Some(explanation) => Self::Setup(explanation),
            None if matches!(error, sqlx::Error::PoolTimedOut) => Self::TimedOut,
            None => Self::Sql(error),
        }
    }
}

impl From<MigrateError> for Error {
    fn from(error: MigrateError) -> Self {
        match error {
            MigrateError::Execute(error) => error.into(),
            error => Self::Migration(error),
        }
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::Damaged(error.to_string())
    }
}
