//! The `notices` table: the scaler's messages about services that another platform runs.

use std::sync::Arc;

use crate::sql::Insert;
use crate::{Result, Store};

const NOTICES: Insert = Insert { table: "notices", columns: &["function", "notice"], key: 1 };

impl Store {
    /// Replaces all notices, which are keyed by function. The notice with an empty name is about all functions.
    pub async fn put_notices(&self, notices: &[(Arc<str>, String)]) -> Result<()> {
        self.with(async |pool| {
            let mut transaction = pool.begin().await?;
            sqlx::query("DELETE FROM notices").execute(&mut *transaction).await?;
            // Postgres rejects NUL in text, and notices quote what other programs have sent.
            NOTICES
                .rows(&mut transaction, notices, |row, (name, text)| row.bind(&**name).bind(text.replace('\0', "")))
                .await?;
            Ok(transaction.commit().await?)
        })
        .await
    }

    /// Returns each function's name and notice, sorted by name.
    pub async fn notices(&self) -> Result<Vec<(String, String)>> {
        const ALL: &str = "SELECT function, notice FROM notices ORDER BY function";
        self.with(async |pool| Ok(sqlx::query_as(ALL).fetch_all(pool).await?)).await
    }
}
