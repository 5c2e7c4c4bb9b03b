//! The `models` table. A checkpoint is one row, so it is stored whole or not at all.

use preheat_core::Time;

use crate::sql::instant;
use crate::{Result, Store};

/// Of the usable checkpoints, and again of those set aside.
const KEPT_CHECKPOINTS: i64 = 5;

impl Store {
    /// Stores a checkpoint, drops the oldest, and returns its number.
    pub async fn save_model(&self, now: Time, weights: &[u8]) -> Result<i64> {
        const PRUNE: &str = "DELETE FROM models \
            WHERE id NOT IN (SELECT id FROM models WHERE set_aside IS NULL ORDER BY id DESC LIMIT $1) \
            AND id NOT IN (SELECT id FROM models WHERE set_aside IS NOT NULL ORDER BY id DESC LIMIT $1)";
        self.with(async |pool| {
            let mut transaction = pool.begin().await?;
            let insert = sqlx::query_scalar("INSERT INTO models (saved_us, weights) VALUES ($1, $2) RETURNING id");
            let id = insert.bind(instant(now)).bind(weights).fetch_one(&mut *transaction).await?;
            sqlx::query(PRUNE).bind(KEPT_CHECKPOINTS).execute(&mut *transaction).await?;
            transaction.commit().await?;
            Ok(id)
        })
        .await
    }

    /// The latest checkpoint that has not been set aside, with its number.
    pub async fn latest_model(&self) -> Result<Option<(i64, Vec<u8>)>> {
        use sqlx::Row;
        const LATEST: &str = "SELECT id, weights FROM models WHERE set_aside IS NULL ORDER BY id DESC LIMIT 1";
        self.with(async |pool| {
            let Some(row) = sqlx::query(LATEST).fetch_optional(pool).await? else { return Ok(None) };
            // SQLite lets any type into a column. What is not bytes is a corrupt checkpoint like any other.
            Ok(Some((row.try_get(0)?, row.try_get(1).unwrap_or_default())))
        })
        .await
    }

    /// Keeps a checkpoint for inspection, but never offers it again.
    pub async fn set_model_aside(&self, id: i64, cause: &str) -> Result<()> {
        let update = sqlx::query("UPDATE models SET set_aside = $1 WHERE id = $2").bind(cause).bind(id);
        self.with(async |pool| Ok(update.execute(pool).await.map(drop)?)).await
    }
}
