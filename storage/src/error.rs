//! Storage errors, told apart by whether waiting can help.

use sqlx::migrate::MigrateError;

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
    /// It was only to be read, and no gateway has used it.
    #[error("it is not a database of Preheat's")]
    Foreign,
    /// The database did not answer in time.
    #[error("it did not answer in time")]
    TimedOut,
    /// The database refused, or could not be reached.
    #[error("{}", .0.as_database_error().map_or_else(|| .0.to_string(), |refusal| refusal.message().to_owned()))]
    Sql(sqlx::Error),
    /// The schema could not be brought up to date.
    #[error("{0}")]
    Migration(MigrateError),
    /// A stored value does not have the form that it should.
    #[error("a stored value is damaged: {0}")]
    Damaged(serde_json::Error),
}

impl Error {
    /// Whether it takes a person to mend, as opposed to a database that is locked, full or away.
    pub fn is_permanent(&self) -> bool {
        match self {
            Self::Newer { .. } | Self::Foreign | Self::Damaged(_) => true,
            Self::TimedOut => false,
            Self::Sql(error)
            | Self::Migration(MigrateError::Execute(error) | MigrateError::ExecuteMigration(error, _)) => {
                is_misconfiguration(error)
            }
            Self::Migration(_) => true,
        }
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
        if matches!(error, sqlx::Error::PoolTimedOut) { Self::TimedOut } else { Self::Sql(error) }
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::Damaged(error)
    }
}
