//! The `summaries` table, which holds what the scaler remembers of each function's last weeks.

use std::sync::Arc;

use preheat_core::{Duration, Time};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::sql::{Insert, time_micros, with_json};
use crate::{Result, Store, schema};

const MIGRATION: i64 = 9;
const SUMMARIES: Insert = Insert { table: "summaries", columns: &["function", "saved_us", "summary"], key: 1 };
/// A summary covers four weeks, so one that has not been saved for longer than this says nothing about the present.
pub(crate) const KEEP_SUMMARIES: Duration = Duration::from_secs(35 * 86_400);

impl Store {
    /// Stores these functions' summaries, replacing the earlier ones.
    pub async fn put_summaries<T: Serialize>(&self, now: Time, summaries: &[(Arc<str>, T)]) -> Result<()> {
        let encoded = with_json(summaries)?;
        self.with(async |pool| {
            let mut transaction = pool.begin().await?;
            SUMMARIES
                .rows(&mut transaction, &encoded, |row, (name, json)| {
                    row.bind(&**name).bind(time_micros(now)).bind(&**json)
                })
                .await?;
            Ok(transaction.commit().await?)
        })
        .await
    }

    /// Returns a function's summary, if it has one. A damaged summary is reported and skipped.
    pub async fn summary<T: DeserializeOwned>(&self, function: &str) -> Result<Option<T>> {
        let query = sqlx::query_scalar("SELECT summary FROM summaries WHERE function = $1").bind(function);
        let json: Option<String> = self
            .with(async |pool| {
                Ok(if schema::is_applied(pool, MIGRATION).await? { query.fetch_optional(pool).await? } else { None })
            })
            .await?;
        Ok(json.and_then(|json| serde_json::from_str(&json).map_err(|error| self.report(&error.into())).ok()))
    }
}
