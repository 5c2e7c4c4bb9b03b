//! Postgres support: TLS and connection poolers.

mod tls;

use sqlx::{AssertSqlSafe, Connection};

use crate::postgres_errors::NEEDS_PREPARED_STATEMENTS;

pub(crate) use self::tls::driver_url;
use crate::{Database, Error, Result, Store};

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
