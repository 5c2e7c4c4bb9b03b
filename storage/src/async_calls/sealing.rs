//! Encrypts the content of asynchronous calls, including rows that an earlier release wrote in plain text.

use std::time::Duration;

use sqlx::any::AnyRow;
use sqlx::{AnyConnection, AssertSqlSafe, Connection, Executor, Row};

use super::{AsyncCall, COLUMNS, Message};
use crate::sql::{to_count, to_time};
use crate::store::within;
use crate::{Cipher, Error, Result, Store};

/// The placeholder in a column whose content is encrypted together with the body. It is neither JSON nor a URL, so a
/// gateway of an earlier release that is still running during a rollout puts the call back instead of delivering it
/// garbled.
pub(super) const SEALED: &str = "sealed";
const VACUUM_TIMEOUT: Duration = Duration::from_secs(600);

#[derive(Clone, Copy)]
pub(super) enum Part {
    Request,
    Reply,
}

impl Part {
    fn context(self, id: i64) -> String {
        format!("async_calls/{id}/{}", if matches!(self, Self::Request) { "request" } else { "reply" })
    }
}

/// Encrypts one line of JSON with the head and the callback, followed by the body.
pub(super) fn seal(cipher: &Cipher, call: &AsyncCall, part: Part) -> Result<Option<Vec<u8>>> {
    let (message, callback) = match (part, &call.reply) {
        (Part::Request, _) => (&call.request, call.callback.as_deref()),
        (Part::Reply, Some(reply)) => (reply, None),
        (Part::Reply, None) => return Ok(None),
    };
    let bytes = [&serde_json::to_vec(&(&message.head, callback))?[..], b"\n", &message.body].concat();
    cipher.seal(&part.context(call.id), bytes).ok_or(Error::NoKey).map(Some)
}

/// Decrypts a stored message. Also returns the callback, if one was encrypted with the message.
fn unseal(cipher: &Cipher, id: i64, part: Part, stored: Message) -> Result<(Message, Option<String>)> {
    if stored.head != SEALED {
        return Ok((stored, None));
    }
    let unreadable =
        || Error::Damaged("an asynchronous call cannot be decrypted with the key in `state_folder`".into());
    let mut line = cipher.unseal(&part.context(id), &stored.body).ok_or_else(unreadable)?;
    let body = line.split_off(line.iter().position(|&byte| byte == b'\n').ok_or_else(unreadable)? + 1);
    let (head, callback) = serde_json::from_slice(&line)?;
    Ok((Message { head, body }, callback))
}

/// Reads a row of [`COLUMNS`].
pub(super) fn read_call(cipher: &Cipher, row: &AnyRow) -> Result<AsyncCall> {
    let id = row.try_get(0)?;
    let request = Message { head: row.try_get(7)?, body: row.try_get(8)? };
    let (request, callback) = unseal(cipher, id, Part::Request, request)?;
    let reply = row.try_get::<Option<String>, _>(9)?.zip(row.try_get::<Option<Vec<u8>>, _>(10)?);
    let reply = reply.map(|(head, body)| unseal(cipher, id, Part::Reply, Message { head, body })).transpose()?;
    Ok(AsyncCall {
        id,
        function: row.try_get(1)?,
        call_id: row.try_get(2)?,
        accepted: to_time(row.try_get(3)?),
        attempts: to_count(row.try_get(4)?),
        failure: row.try_get(5)?,
        callback: callback.or(row.try_get(6)?),
        request,
        reply: reply.map(|(reply, _)| reply),
    })
}

impl Store {
    /// Encrypts the calls that an earlier release stored in plain text, and rewrites the files that held them. This is
    /// safe to interrupt, and safe to run while calls are being delivered.
    pub async fn encrypt_clear_calls(&self) -> Result<()> {
        const CLEAR: &str = "SELECT id FROM async_calls WHERE request <> $1 OR reply <> $1";
        let clear = sqlx::query_scalar(CLEAR).bind(SEALED);
        let ids: Vec<i64> = self.with(async |pool| Ok(clear.fetch_all(pool).await?)).await?;
        for id in ids {
            self.encrypt_call(id).await?;
        }
        let tasks = sqlx::query_scalar("SELECT task FROM pending_tasks");
        let tasks: Vec<String> = self.with(async |pool| Ok(tasks.fetch_all(pool).await?)).await?;
        if tasks.is_empty() {
            return Ok(());
        }
        let erasing = async {
            let mut connection = self.connect().await?;
            let erased = self.erase_old_rows(&mut connection, tasks.iter().any(|task| task == "vacuum")).await;
            erased.and(connection.close().await.map_err(Error::from))
        };
        within(VACUUM_TIMEOUT, erasing).await.inspect_err(|error| self.report(error))
    }

    async fn encrypt_call(&self, id: i64) -> Result<()> {
        const REMEMBER: &str = "INSERT INTO pending_tasks (task) VALUES ('vacuum') ON CONFLICT (task) DO NOTHING";
        const REQUEST: &str = "UPDATE async_calls SET request = $1, request_body = $2, callback = $3 WHERE id = $4";
        // A reply that has been replaced since it was read no longer matches, and is left alone.
        const REPLY: &str = "UPDATE async_calls SET reply = $1, reply_body = $2 WHERE id = $3 AND reply = $4";
        let cipher = self.cipher()?;
        self.with(async |pool| {
            let one = sqlx::query(AssertSqlSafe(format!("SELECT {COLUMNS} FROM async_calls WHERE id = $1"))).bind(id);
            // A row that cannot be read is reported when it is leased.
            let Some(Ok(call)) = one.fetch_optional(pool).await?.map(|row| read_call(cipher, &row)) else {
                return Ok(());
            };
            let mut transaction = pool.begin().await?;
            sqlx::query(REMEMBER).execute(&mut *transaction).await?;
            let request = sqlx::query(REQUEST).bind(SEALED).bind(seal(cipher, &call, Part::Request)?);
            request.bind(call.callback.as_ref().map(|_| SEALED)).bind(id).execute(&mut *transaction).await?;
            if let Some(Message { head, .. }) = &call.reply {
                let reply = sqlx::query(REPLY).bind(SEALED).bind(seal(cipher, &call, Part::Reply)?);
                reply.bind(id).bind(head).execute(&mut *transaction).await?;
            }
            Ok(transaction.commit().await?)
        })
        .await
    }

    /// Erases the plain text that remains on disk. Both databases keep the bytes of deleted rows in their free space,
    /// and SQLite also keeps them in its write-ahead log.
    async fn erase_old_rows(&self, connection: &mut AnyConnection, needs_vacuum: bool) -> Result<()> {
        const VACUUMED: &str = "INSERT OR IGNORE INTO pending_tasks (task) VALUES ('checkpoint'); \
            DELETE FROM pending_tasks WHERE task = 'vacuum'";
        if self.database().path().is_none() {
            connection.execute("VACUUM FULL async_calls").await?;
        } else {
            if needs_vacuum {
                // VACUUM copies the whole database. The copy goes to memory only if no temporary file can be made.
                if connection.execute("PRAGMA temp_store = FILE; VACUUM").await.is_err() {
                    connection.execute("PRAGMA temp_store = MEMORY; VACUUM").await?;
                }
                connection.execute(VACUUMED).await?;
            }
            let checkpoint = sqlx::query_scalar::<_, i64>("PRAGMA wal_checkpoint(TRUNCATE)");
            let is_blocked = checkpoint.fetch_one(&mut *connection).await? != 0;
            if is_blocked {
                return Err(Error::TimedOut);
            }
        }
        connection.execute("DELETE FROM pending_tasks").await?;
        Ok(())
    }

    /// Counts the waiting calls and dead letters that cannot be read.
    pub(crate) async fn unreadable_calls(&self, connection: &mut AnyConnection) -> Result<usize> {
        let (cipher, mut after, mut unreadable) = (self.cipher.as_ref(), i64::MIN, 0);
        loop {
            let page = format!("SELECT {COLUMNS} FROM async_calls WHERE id > $1 ORDER BY id LIMIT 32");
            let rows = sqlx::query(AssertSqlSafe(page)).bind(after).fetch_all(&mut *connection).await?;
            let Some(last) = rows.last() else { return Ok(unreadable) };
            after = last.try_get(0)?;
            unreadable += rows.iter().filter(|row| cipher.is_some_and(|key| read_call(key, row).is_err())).count();
        }
    }
}
