//! Storage errors, told apart by whether waiting can help.

use std::io;

use sqlx::migrate::MigrateError;

use crate::postgres;

const SQLITE_BUSY: u32 = 5;
const SQLITE_CORRUPT: u32 = 11;
const SQLITE_NOTADB: u32 = 26;

/// The result of a storage operation.
pub type Result<T> = std::result::Result<T, Error>;

/// Why a storage operation failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A later release has migrated the database.
    #[error("it has schema version {found}, and this release knows only up to {known}: use a newer release")]
    Newer {
        /// The database's version.
        found: i64,
        /// This program's.
        known: i64,
    },
    /// It must be migrated before it can be read, and this store does not migrate.
    #[error("it has the older schema version {found}: start the gateway or the scaler, which brings it up to date")]
    Older {
        /// The database's version.
        found: i64,
    },
    /// It has no tables yet, and this store makes none.
    #[error("it is not a database of Preheat's yet: nothing has run with it")]
    Empty,
    /// It holds only another program's tables.
    #[error("it is not a database of Preheat's: it holds another program's tables, and has been left as it is")]
    Foreign,
    /// Another gateway has it.
    #[error("another gateway is using it; give each a `database` of its own")]
    Claimed,
    /// It cannot be moved, because another program has it open.
    #[error("another program has it open; stop the gateway and the scaler that use it")]
    InUse,
    /// The file was deleted after it was opened.
    #[error("it was deleted while in use; restore it or not, and restart")]
    Deleted,
    /// Another file has taken its place since it was opened.
    #[error("it was deleted and replaced while in use; restart")]
    Replaced,
    /// The server, a pooler or the URL is set up in a way that cannot work.
    #[error("{0}")]
    Setup(String),
    /// There is nothing to encrypt asynchronous calls with.
    #[error("asynchronous calls cannot be used without the key in `state_folder`")]
    NoKey,
    /// The database did not answer in time.
    #[error("it did not answer in time")]
    TimedOut,
    /// Its file cannot be made, opened or locked.
    #[error("{0}")]
    File(io::Error),
    /// The database refused, or could not be reached.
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
    /// Whether it takes a person to mend, as opposed to a database that is locked, full or away.
    pub fn is_permanent(&self) -> bool {
        match self {
            // A scaler that ended and was restarted would hide the deletion with a new, empty file.
            Self::TimedOut | Self::Deleted | Self::InUse => false,
            Self::File(error) => !matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded),
            Self::Sql(error)
            | Self::Migration(MigrateError::Execute(error) | MigrateError::ExecuteMigration(error, _)) => {
                is_misconfiguration(error)
            }
            _ => true,
        }
    }

    /// Whether something that was stored has been lost or cannot be read.
    pub(crate) fn is_damage(&self) -> bool {
        // No such table, no such column, corrupt data, corrupt index.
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

    /// Whether the database is only locked or out of reach.
    pub(crate) fn is_outage(&self) -> bool {
        self.is_busy() || matches!(self, Self::TimedOut | Self::Sql(sqlx::Error::Io(_) | sqlx::Error::PoolClosed))
    }

    pub(crate) fn is_busy(&self) -> bool {
        self.sqlite_code() == Some(SQLITE_BUSY)
    }

    /// SQLite's primary result code, which is the low byte of the extended one that the driver gives.
    fn sqlite_code(&self) -> Option<u32> {
        let Self::Sql(sqlx::Error::Database(error)) = self else { return None };
        error.try_downcast_ref::<sqlx::sqlite::SqliteError>()?;
        error.code()?.parse::<u32>().ok().map(|code| code & 0xff)
    }
}

fn is_misconfiguration(error: &sqlx::Error) -> bool {
    // Read-only, cannot be opened, not a database.
    const SQLITE: [&str; 3] = ["8", "14", "26"];
    // Login refused (twice), no such database, no privilege, a table of ours belongs to something else.
    const POSTGRES: [&str; 5] = ["28000", "28P01", "3D000", "42501", "42P07"];
    match error {
        sqlx::Error::Configuration(_) | sqlx::Error::Tls(_) => true,
        sqlx::Error::Database(error) => {
            error.code().is_some_and(|code| SQLITE.contains(&&*code) || POSTGRES.contains(&&*code))
        }
        _ => false,
    }
}

// Not `#[from]`: these errors print their own causes, which a chain would then repeat.
impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        match postgres::explain(&error) {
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
