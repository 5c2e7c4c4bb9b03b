//! The `notices` table: what the scaler has to say of services that another platform runs.

use std::sync::Arc;

use crate::sql::Insert;
use crate::{Result, Store};

const NOTICES: Insert = Insert { table: "notices", columns: &["function", "notice"], key: 1 };

impl Store {
    /// Makes these the notices, by function. One for the empty name is about all.
    pub async fn put_notices(&self, notices: &[(Arc<str>, String)]) -> Result<()> {
        self.with(async |pool| {
            let mut transaction = pool.begin().await?;
            sqlx::query("DELETE FROM notices").execute(&mut *transaction).await?;
            // Postgres takes no NUL in text, and these quote what others have sent.
            NOTICES
                .rows(&mut transaction, notices, |row, (name, text)| row.bind(&**name).bind(text.replace('\0', "")))
                .await?;
            Ok(transaction.commit().await?)
        })
        .await
    }

    /// In order of name.
    pub async fn notices(&self) -> Result<Vec<(String, String)>> {
        const ALL: &str = "SELECT function, notice FROM notices ORDER BY function";
        self.with(async |pool| Ok(sqlx::query_as(ALL).fetch_all(pool).await?)).await
    }
}
