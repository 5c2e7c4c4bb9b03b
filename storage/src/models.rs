//! The `models` table. A checkpoint is one row, so it is stored whole or not at all.

use preheat_core::{Duration, Time};
use sqlx::Row;

use crate::sql::{duration_micros, time_micros, to_time};
use crate::{Result, Store};

/// How many usable checkpoints are kept. The same number of set-aside checkpoints is kept too.
const KEPT_CHECKPOINTS: i64 = 5;
/// For how many days the first checkpoint of the day is also kept. A bad model is seldom noticed within the hour.
const KEPT_DAYS: i64 = 14;
const ROLLED_BACK: &str = "rolled back";

/// A checkpoint, without its weights.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoredModel {
    /// The checkpoint's number. Later checkpoints have higher numbers.
    pub id: i64,
    /// When the checkpoint was saved.
    pub saved: Time,
    /// The size of the weights.
    pub bytes: u64,
    /// Whether the scaler must use this checkpoint without training it further.
    pub is_pinned: bool,
    /// Why the checkpoint was set aside, after which it is never used. `None` if it is usable.
    pub set_aside: Option<String>,
}

impl StoredModel {
    /// Returns why the checkpoint could not be loaded. `None` if it is usable or was only rolled back.
    pub fn damage(&self) -> Option<&str> {
        self.set_aside.as_deref().filter(|&cause| cause != ROLLED_BACK)
    }
}

impl Store {
    /// Stores a checkpoint, deletes old ones, and returns the new checkpoint's number.
    pub async fn save_model(&self, now: Time, weights: &[u8]) -> Result<i64> {
        const PRUNE: &str = "DELETE FROM models WHERE pinned = 0 \
            AND id NOT IN (SELECT id FROM models WHERE set_aside IS NULL ORDER BY id DESC LIMIT $1) \
            AND id NOT IN (SELECT id FROM models WHERE set_aside IS NOT NULL ORDER BY id DESC LIMIT $1) \
            AND id NOT IN (SELECT MIN(id) FROM models WHERE set_aside IS NULL GROUP BY saved_us / $2 \
            ORDER BY 1 DESC LIMIT $3)";
        self.with(async |pool| {
            let mut transaction = pool.begin().await?;
            let insert = sqlx::query_scalar("INSERT INTO models (saved_us, weights) VALUES ($1, $2) RETURNING id");
            let id = insert.bind(time_micros(now)).bind(weights).fetch_one(&mut *transaction).await?;
            let prune = sqlx::query(PRUNE).bind(KEPT_CHECKPOINTS).bind(duration_micros(Duration::DAY)).bind(KEPT_DAYS);
            prune.execute(&mut *transaction).await?;
            transaction.commit().await?;
            Ok(id)
        })
        .await
    }

    /// Returns the number of the checkpoint to use, and whether it is pinned. If none is pinned, this is the latest
    /// that has not been set aside.
    pub async fn chosen_model(&self) -> Result<Option<(i64, bool)>> {
        const CHOSEN: &str =
            "SELECT id, pinned FROM models WHERE set_aside IS NULL ORDER BY pinned DESC, id DESC LIMIT 1";
        let decode = |(id, pinned): (i64, i64)| (id, pinned != 0);
        self.with(async |pool| Ok(sqlx::query_as(CHOSEN).fetch_optional(pool).await?.map(decode))).await
    }

    /// Returns a checkpoint's weights, which are empty if the checkpoint no longer exists.
    pub async fn model(&self, id: i64) -> Result<Vec<u8>> {
        let query = sqlx::query("SELECT weights FROM models WHERE id = $1").bind(id);
        // SQLite allows any type in a column. A value that is not bytes counts as a corrupt checkpoint.
        self.with(async |pool| {
            Ok(query.fetch_optional(pool).await?.and_then(|row| row.try_get(0).ok()).unwrap_or_default())
        })
        .await
    }

    /// Returns every checkpoint, newest first.
    pub async fn models(&self) -> Result<Vec<StoredModel>> {
        const ALL: &str =
            "SELECT id, saved_us, CAST(length(weights) AS BIGINT), pinned, set_aside FROM models ORDER BY id DESC";
        let decode = |(id, saved, bytes, pinned, set_aside): (i64, i64, i64, i64, Option<String>)| StoredModel {
            id,
            saved: to_time(saved),
            bytes: bytes.unsigned_abs(),
            is_pinned: pinned != 0,
            set_aside,
        };
        self.with(async |pool| Ok(sqlx::query_as(ALL).fetch_all(pool).await?.into_iter().map(decode).collect())).await
    }

    /// Pins this checkpoint and unpins any other. `None` only unpins.
    pub async fn pin_model(&self, id: Option<i64>) -> Result<()> {
        const PIN: &str = "UPDATE models SET pinned = CASE WHEN id = $1 THEN 1 ELSE 0 END WHERE id = $1 OR pinned <> 0";
        self.commit(sqlx::query(PIN).bind(id.unwrap_or(-1))).await
    }

    /// Sets aside every checkpoint after `id`. If a checkpoint was pinned, the pin moves to `id`.
    pub async fn roll_models_back(&self, id: i64) -> Result<()> {
        const BACK: &str = "UPDATE models SET \
            set_aside = CASE WHEN id > $1 THEN COALESCE(set_aside, $3) ELSE set_aside END, \
            pinned = CASE WHEN id = $1 THEN $2 ELSE 0 END";
        let is_pinned = self.chosen_model().await?.is_some_and(|(_, is_pinned)| is_pinned);
        self.commit(sqlx::query(BACK).bind(id).bind(i64::from(is_pinned)).bind(ROLLED_BACK)).await
    }

    /// Marks a checkpoint as unusable, but keeps it for inspection.
    pub async fn set_model_aside(&self, id: i64, cause: &str) -> Result<()> {
        let update = sqlx::query("UPDATE models SET set_aside = $1, pinned = 0 WHERE id = $2").bind(cause).bind(id);
        self.changes_a_row(update).await.map(drop)
    }
}
