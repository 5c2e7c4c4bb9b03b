//! The `savings` table.

use std::collections::HashMap;
use std::sync::Arc;

use preheat_core::Savings;

use crate::sql::{Insert, with_json};
use crate::{Result, Store};

const SAVINGS: Insert = Insert { table: "savings", columns: &["function", "savings"], key: 1 };

impl Store {
    /// Stores these functions' totals, replacing the earlier ones.
    pub async fn put_savings(&self, savings: &[(Arc<str>, Savings)]) -> Result<()> {
        let encoded = with_json(savings)?;
        self.with(async |pool| {
            let mut transaction = pool.begin().await?;
            SAVINGS.rows(&mut transaction, &encoded, |row, (name, json)| row.bind(&**name).bind(&**json)).await?;
            Ok(transaction.commit().await?)
        })
        .await
    }

    /// Returns each function's totals, including those of functions that have been removed.
    pub async fn savings(&self) -> Result<HashMap<Arc<str>, Savings>> {
        let decode = |(name, json): (String, String)| Ok((name.into(), serde_json::from_str(&json)?));
        let all = sqlx::query_as("SELECT function, savings FROM savings");
        self.with(async |pool| all.fetch_all(pool).await?.into_iter().map(decode).collect()).await
    }
}
