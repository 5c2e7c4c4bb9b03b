//! The `async_calls` table: a queue whose calls are leased, so that no call is lost when a gateway dies.

mod sealing;

use std::collections::HashMap;

use preheat_core::Time;
use sqlx::{AssertSqlSafe, Row};

use self::sealing::{Part, SEALED, read_call, seal};
use crate::sql::{time_micros, to_time};
use crate::{Cipher, Error, Result, Store};

const COLUMNS: &str =
    "id, function, call_id, accepted_us, attempts, failure, callback, request, request_body, reply, reply_body";

/// An asynchronous call. Its callback, request and reply are stored encrypted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AsyncCall {
    /// The row's id. Ids increase in the order in which calls are accepted.
    pub id: i64,
    /// The function's name.
    pub function: String,
    /// The id that the caller knows the call by. It need not be unique.
    pub call_id: String,
    /// When the call was accepted.
    pub accepted: Time,
    /// The number of failed attempts at the current step, which is either the call or its callback.
    pub attempts: u32,
    /// Why the last attempt failed.
    pub failure: Option<String>,
    /// The URL that the reply is sent to.
    pub callback: Option<String>,
    /// The request for the function.
    pub request: Message,
    /// The function's reply. It is set once only the callback remains to be done.
    pub reply: Option<Message>,
}

/// A request or a reply.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Message {
    /// Everything except the body, as JSON.
    pub head: String,
    /// The body.
    pub body: Vec<u8>,
}

/// An asynchronous call that has failed for good, without its request and reply.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeadLetter {
    /// The row's id.
    pub id: i64,
    /// The function's name.
    pub function: String,
    /// The id that the caller knows the call by.
    pub call_id: String,
    /// When the call was accepted.
    pub accepted: Time,
    /// Why the call failed.
    pub failure: String,
}

impl Store {
    /// Stores each call whose function has fewer than `backlog` calls waiting. Returns, for each call, whether it was
    /// stored.
    pub async fn add_async_calls(&self, calls: &[AsyncCall], backlog: u32) -> Result<Vec<bool>> {
        const WAITING: &str = "SELECT COUNT(*) FROM async_calls WHERE function = $1 AND due_us IS NOT NULL";
        const ADD: &str = "INSERT INTO async_calls \
            (id, function, call_id, accepted_us, due_us, attempts, callback, request, request_body) \
            VALUES ($1, $2, $3, $4, $4, 0, $5, $6, $7)";
        let cipher = self.cipher()?;
        self.durably(async |pool| {
            // Count before the transaction begins: SQLite fails a transaction that reads and then meets another writer.
            let mut waiting: HashMap<&str, i64> = calls.iter().map(|call| (&*call.function, 0)).collect();
            for (function, count) in &mut waiting {
                *count = sqlx::query_scalar(WAITING).bind(*function).fetch_one(pool).await?;
            }
            let (mut transaction, mut stored) = (pool.begin().await?, Vec::new());
            for call @ AsyncCall { id, function, call_id, accepted, callback, .. } in calls {
                let count = waiting.entry(function).or_default();
                *count += 1;
                stored.push(*count <= backlog.into());
                if *count <= backlog.into() {
                    let add = sqlx::query(ADD).bind(id).bind(function).bind(call_id).bind(time_micros(*accepted));
                    let add = add.bind(callback.as_ref().map(|_| SEALED)).bind(SEALED);
                    add.bind(seal(cipher, call, Part::Request)?).execute(&mut *transaction).await?;
                }
            }
            transaction.commit().await?;
            Ok(stored)
        })
        .await
    }

    /// Returns the names of the functions that have a call due.
    pub async fn functions_with_async_calls(&self, now: Time) -> Result<Vec<String>> {
        let due =
            sqlx::query_scalar("SELECT DISTINCT function FROM async_calls WHERE due_us <= $1").bind(time_micros(now));
        self.with(async |pool| Ok(due.fetch_all(pool).await?)).await
    }

    /// Leases up to `limit` of a function's due calls, which become due again at `until`. An unreadable call becomes a
    /// dead letter, so that it does not block the others.
    pub async fn lease_async_calls(
        &self,
        function: &str,
        now: Time,
        until: Time,
        limit: u32,
    ) -> Result<Vec<AsyncCall>> {
        const LEASE: &str = "UPDATE async_calls SET due_us = $1 WHERE due_us <= $2 AND id IN (\
            SELECT id FROM async_calls WHERE function = $3 AND due_us <= $2 ORDER BY due_us LIMIT $4)";
        const GIVE_UP: &str = "UPDATE async_calls SET due_us = NULL, failure = $1 WHERE id = $2";
        let cipher = self.cipher()?;
        let lease = sqlx::query(AssertSqlSafe(format!("{LEASE} RETURNING {COLUMNS}")));
        let lease = lease.bind(time_micros(until)).bind(time_micros(now)).bind(function).bind(i64::from(limit));
        self.with(async |pool| {
            let mut calls = Vec::new();
            for row in lease.fetch_all(pool).await? {
                match read_call(cipher, &row) {
                    Ok(call) => calls.push(call),
                    Err(error) => {
                        self.report(&error);
                        sqlx::query(GIVE_UP)
                            .bind(error.to_string())
                            .bind(row.try_get::<i64, _>(0)?)
                            .execute(pool)
                            .await?;
                    }
                }
            }
            Ok(calls)
        })
        .await
    }

    /// Extends the leases of these calls to `until`.
    pub async fn renew_async_calls(&self, ids: &[i64], until: Time) -> Result<()> {
        self.with(async |pool| {
            let mut transaction = pool.begin().await?;
            for id in ids {
                let renew = sqlx::query("UPDATE async_calls SET due_us = $1 WHERE id = $2 AND due_us IS NOT NULL");
                renew.bind(time_micros(until)).bind(id).execute(&mut *transaction).await?;
            }
            Ok(transaction.commit().await?)
        })
        .await
    }

    /// Stores a call's progress and when it is next due. If `due` is `None`, the call becomes a dead letter.
    pub async fn reschedule_async_call(&self, call: &AsyncCall, due: Option<Time>) -> Result<()> {
        const PUT: &str = "UPDATE async_calls \
            SET due_us = $1, attempts = $2, failure = $3, reply = $4, reply_body = $5 WHERE id = $6";
        let (head, body) = seal(self.cipher()?, call, Part::Reply)?.map(|body| (SEALED, body)).unzip();
        let put =
            sqlx::query(PUT).bind(due.map(time_micros)).bind(i64::from(call.attempts)).bind(call.failure.as_deref());
        self.changes_a_row(put.bind(head).bind(body).bind(call.id)).await.map(drop)
    }

    /// Deletes a finished call.
    pub async fn remove_async_call(&self, id: i64) -> Result<()> {
        self.changes_a_row(sqlx::query("DELETE FROM async_calls WHERE id = $1").bind(id)).await.map(drop)
    }

    /// Returns up to `limit` dead letters with ids above `after`, oldest first.
    pub async fn dead_letters(&self, after: i64, limit: u32) -> Result<Vec<DeadLetter>> {
        const DEAD: &str = "SELECT id, function, call_id, accepted_us, COALESCE(failure, '') FROM async_calls \
            WHERE due_us IS NULL AND id > $1 ORDER BY id LIMIT $2";
        let decode = |(id, function, call_id, accepted, failure): (i64, String, String, i64, String)| DeadLetter {
            id,
            function,
            call_id,
            accepted: to_time(accepted),
            failure,
        };
        let dead = sqlx::query_as(DEAD).bind(after).bind(i64::from(limit));
        self.with(async |pool| Ok(dead.fetch_all(pool).await?.into_iter().map(decode).collect())).await
    }

    /// Queues a dead letter again and resets its attempts. Returns whether the dead letter existed.
    pub async fn revive_dead_letter(&self, id: i64) -> Result<bool> {
        const REVIVE: &str =
            "UPDATE async_calls SET due_us = 0, attempts = 0, failure = NULL WHERE id = $1 AND due_us IS NULL";
        self.changes_a_row(sqlx::query(REVIVE).bind(id)).await
    }

    /// Deletes a dead letter, and returns whether it existed.
    pub async fn remove_dead_letter(&self, id: i64) -> Result<bool> {
        self.changes_a_row(sqlx::query("DELETE FROM async_calls WHERE id = $1 AND due_us IS NULL").bind(id)).await
    }

    /// Deletes up to 1000 dead letters that were accepted before `before`, or are not among their function's newest
    /// `max_kept`. Returns whether any were deleted.
    pub async fn expire_dead_letters(&self, before: Time, max_kept: u32) -> Result<bool> {
        const EXPIRE: &str = "DELETE FROM async_calls WHERE due_us IS NULL AND id IN (SELECT id FROM (\
            SELECT id, accepted_us, ROW_NUMBER() OVER (PARTITION BY function ORDER BY id DESC) AS newness \
            FROM async_calls WHERE due_us IS NULL) AS dead WHERE accepted_us < $1 OR newness > $2 LIMIT 1000)";
        self.changes_a_row(sqlx::query(EXPIRE).bind(time_micros(before)).bind(i64::from(max_kept))).await
    }

    fn cipher(&self) -> Result<&Cipher> {
        self.cipher.as_ref().ok_or(Error::NoKey).inspect_err(|error| self.report(error))
    }
}
