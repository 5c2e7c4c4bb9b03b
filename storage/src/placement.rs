//! The `placement_table` table, which holds the Q-table that the nodes' agents share.

use crate::{Result, Store};

impl Store {
    /// Replaces the Q-table.
    pub async fn save_placement_table(&self, content: &str) -> Result<()> {
        const SAVE: &str = "INSERT INTO placement_table (id, content) VALUES (1, $1) \
            ON CONFLICT (id) DO UPDATE SET content = excluded.content";
        self.changes_a_row(sqlx::query(SAVE).bind(content)).await.map(drop)
    }

    /// Returns the Q-table, or `None` if none has been saved.
    pub async fn placement_table(&self) -> Result<Option<String>> {
        let query = sqlx::query_scalar("SELECT content FROM placement_table");
        self.with(async |pool| Ok(query.fetch_optional(pool).await?)).await
    }
}
