//! The `notices` table: the scaler's messages about services that another platform runs, and notices on other topics.

use std::sync::Arc;

use crate::sql::Insert;
use crate::{Result, Store};

const NOTICES: Insert = Insert { table: "notices", columns: &["function", "notice"], key: 1 };

/// The subject of a notice that is not about a service. Its key begins with `#`, as no service's name does.
#[derive(Clone, Copy, strum::IntoStaticStr)]
pub enum Topic {
    /// The gateway's problems with the labels of containers, one on each line.
    #[strum(serialize = "#labels")]
    Labels,
    /// The number of a checkpoint that the scaler replaces with this release's shipped weights, unless it is pinned.
    #[strum(serialize = "#superseded-checkpoint")]
    SupersededCheckpoint,
}

impl Store {
    /// Replaces the notice on a topic. Empty text removes it.
    pub async fn put_notice(&self, topic: Topic, text: &str) -> Result<()> {
        const PUT: &str = "INSERT INTO notices (function, notice) VALUES ($1, $2) \
            ON CONFLICT (function) DO UPDATE SET notice = excluded.notice";
        let key: &str = topic.into();
        let statement = match text {
            "" => sqlx::query("DELETE FROM notices WHERE function = $1").bind(key),
            _ => sqlx::query(PUT).bind(key).bind(text.replace('\0', "")),
        };
        self.changes_a_row(statement).await.map(drop)
    }

    /// Returns the notice on a topic, which is empty if there is none.
    pub async fn notice(&self, topic: Topic) -> Result<String> {
        let key: &str = topic.into();
        let query = sqlx::query_scalar::<_, String>("SELECT notice FROM notices WHERE function = $1").bind(key);
        self.with(async |pool| Ok(query.fetch_optional(pool).await?.unwrap_or_default())).await
    }

    /// Replaces all notices about services, which are keyed by function. The one with an empty name is about them all.
    pub async fn put_notices(&self, notices: &[(Arc<str>, String)]) -> Result<()> {
        self.with(async |pool| {
            let mut transaction = pool.begin().await?;
            sqlx::query("DELETE FROM notices WHERE function NOT LIKE '#%'").execute(&mut *transaction).await?;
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
        const ALL: &str = "SELECT function, notice FROM notices WHERE function NOT LIKE '#%' ORDER BY function";
        self.with(async |pool| Ok(sqlx::query_as(ALL).fetch_all(pool).await?)).await
    }
}
