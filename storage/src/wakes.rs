//! The `wakes` table, which says when each function woke and why.

use std::sync::Arc;

use preheat_core::{Time, Wake};

use crate::sql::{Insert, time_micros, to_time};
use crate::{Result, Store, schema};

const MIGRATION: i64 = 11;
const WAKES: Insert = Insert { table: "wakes", columns: &["function", "woke_us", "cause"], key: 2 };

impl Store {
    /// Stores wakes. Storing one again changes nothing.
    pub async fn add_wakes(&self, wakes: &[(Arc<str>, Wake)]) -> Result<()> {
        let encode = |(name, wake): &(Arc<str>, Wake)| Ok((name.clone(), wake.at, serde_json::to_string(&wake.cause)?));
        let mut rows = wakes.iter().map(encode).collect::<Result<Vec<_>>>()?;
        // Postgres refuses a statement that has the same key twice.
        rows.sort();
        rows.dedup_by(|one, other| (&one.0, one.1) == (&other.0, other.1));
        self.with(async |pool| {
            let mut transaction = pool.begin().await?;
            WAKES
                .rows(&mut transaction, &rows, |row, (name, at, cause)| {
                    row.bind(&**name).bind(time_micros(*at)).bind(&**cause)
                })
                .await?;
            Ok(transaction.commit().await?)
        })
        .await
    }

    /// Returns a function's latest wakes at or before `until`, newest first.
    pub async fn wakes(&self, function: &str, until: Time, limit: u32) -> Result<Vec<Wake>> {
        const LATEST: &str =
            "SELECT woke_us, cause FROM wakes WHERE function = $1 AND woke_us <= $2 ORDER BY woke_us DESC LIMIT $3";
        let query = sqlx::query_as(LATEST).bind(function).bind(time_micros(until)).bind(i64::from(limit));
        let decode = |(at, cause): (i64, String)| Ok(Wake { at: to_time(at), cause: serde_json::from_str(&cause)? });
        self.with(async |pool| {
            let rows =
                if schema::is_applied(pool, MIGRATION).await? { query.fetch_all(pool).await? } else { Vec::new() };
            rows.into_iter().map(decode).collect()
        })
        .await
    }
}
