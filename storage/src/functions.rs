//! The `functions` table: the functions that a gateway serves, and the status of their pools.

use std::sync::Arc;

use preheat_core::{PoolStatus, Settings, Time};

use crate::sql::{Insert, time_micros, to_time, with_json};
use crate::{Result, Store};

const FUNCTIONS: Insert = Insert { table: "functions", columns: &["function", "settings", "registered_us"], key: 1 };

/// A function as its gateway last described it.
#[derive(Clone, Debug, PartialEq)]
pub struct StoredFunction {
    /// The function's name.
    pub name: Arc<str>,
    /// The function's settings.
    pub settings: Settings,
    /// The status of the function's pool. `None` until the gateway has reported it.
    pub status: Option<PoolStatus>,
}

impl Store {
    /// Replaces the set of functions. A function that existed before keeps its status.
    pub async fn register_functions(&self, now: Time, functions: &[(Arc<str>, Settings)]) -> Result<()> {
        let encoded = with_json(functions)?;
        self.with(async |pool| {
            let mut transaction = pool.begin().await?;
            FUNCTIONS
                .rows(&mut transaction, &encoded, |row, (name, settings)| {
                    row.bind(&**name).bind(&**settings).bind(time_micros(now))
                })
                .await?;
            sqlx::query("DELETE FROM functions WHERE registered_us <> $1")
                .bind(time_micros(now))
                .execute(&mut *transaction)
                .await?;
            sqlx::query("DELETE FROM plans WHERE function NOT IN (SELECT function FROM functions)")
                .execute(&mut *transaction)
                .await?;
            Ok(transaction.commit().await?)
        })
        .await
    }

    /// Returns when the functions were last registered. The query is cheap, so a scaler can poll it for changes.
    pub async fn functions_registered(&self) -> Result<Option<Time>> {
        const ANY: &str = "SELECT registered_us FROM functions LIMIT 1";
        self.with(async |pool| Ok(sqlx::query_scalar(ANY).fetch_optional(pool).await?.map(to_time))).await
    }

    /// Returns every function, sorted by name.
    pub async fn functions(&self) -> Result<Vec<StoredFunction>> {
        const ALL: &str = "SELECT function, settings, status FROM functions ORDER BY function";
        let decode = |(name, settings, status): (String, String, Option<String>)| {
            let status = status.as_deref().map(serde_json::from_str).transpose()?;
            Ok(StoredFunction { name: name.into(), settings: serde_json::from_str(&settings)?, status })
        };
        self.with(async |pool| sqlx::query_as(ALL).fetch_all(pool).await?.into_iter().map(decode).collect()).await
    }

    /// Stores the status of these functions' pools.
    pub async fn put_statuses(&self, statuses: &[(Arc<str>, PoolStatus)]) -> Result<()> {
        self.with(async |pool| {
            let mut transaction = pool.begin().await?;
            for (name, status) in statuses {
                let update = sqlx::query("UPDATE functions SET status = $1 WHERE function = $2");
                update.bind(serde_json::to_string(status)?).bind(&**name).execute(&mut *transaction).await?;
            }
            Ok(transaction.commit().await?)
        })
        .await
    }

    /// Returns when a gateway last reported demand, which shows whether one is running.
    pub async fn last_report(&self) -> Result<Option<Time>> {
        const LATEST: &str = "SELECT written_us FROM coverage ORDER BY slot_start_us DESC, written_us DESC LIMIT 1";
        self.with(async |pool| Ok(sqlx::query_scalar(LATEST).fetch_optional(pool).await?.map(to_time))).await
    }
}
