//! Postgres support: TLS and connection poolers.

mod tls;

use sqlx::{AssertSqlSafe, Connection};

pub(crate) use self::tls::driver_url;
use crate::{Database, Error, Result, Store};

const NEEDS_PREPARED_STATEMENTS: &str = "a pooler in front of it shares its connections without keeping prepared \
    statements apart; use PgBouncer 1.21 or later with max_prepared_statements above 0, or pool_mode = session";

/// Fails if the server's configuration makes it unusable. Does nothing for SQLite.
pub(crate) async fn check_server(store: &Store) -> Result<()> {
    let Database::Postgres(url) = store.database() else { return Ok(()) };
    tls::check_authority(url).await?;
    check_prepared_statements(store).await
}

/// Fails behind a pooler that would mix up the prepared statements of different connections.
///
/// The driver gives the first statement of every connection the same name. Such a pooler hands both of these
/// connections the server connection that was used last, and the second statement then collides with the first.
async fn check_prepared_statements(store: &Store) -> Result<()> {
    let mut connections = [store.connect().await?, store.connect().await?];
    for index in [0, 1, 0, 1] {
        let statement = sqlx::query_scalar::<_, i64>(AssertSqlSafe(format!("SELECT $1 + {index}")));
        if statement.bind(0_i64).fetch_one(&mut connections[index]).await? != index as i64 {
            return Err(Error::Setup(NEEDS_PREPARED_STATEMENTS.into()));
        }
    }
    for connection in connections {
        connection.close().await?;
    }
    Ok(())
}

/// Returns the cause and the remedy of an error that only a change to the server, the pooler or the URL can fix.
pub(crate) fn explain(error: &sqlx::Error) -> Option<String> {
    match error {
        sqlx::Error::Database(refusal) => match (&*refusal.code()?, refusal.message()) {
            // These codes mean that a prepared statement already exists, or does not exist.
            ("42P05" | "26000", _) => Some(NEEDS_PREPARED_STATEMENTS.into()),
            // PgBouncer gives all its own errors this one code.
            ("08P01", message) if message.contains("extra_float_digits") => Some(format!(
                "{message}; PgBouncer needs ignore_startup_parameters = extra_float_digits, and in transaction mode \
                also version 1.21 or later with max_prepared_statements above 0"
            )),
            ("08P01", message) if message.contains("authentication failed") || message.contains("no such") => {
                Some(message.into())
            }
            _ => None,
        },
        sqlx::Error::Io(error) => tls::explain(error),
        _ => None,
    }
}
