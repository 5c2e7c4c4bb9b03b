//! The `raised_replicas` table: the replica counts that the scaler has set in OpenFaaS, which cannot record this
//! itself.

use crate::sql::Insert;
use crate::{Result, Store};

const RAISED: Insert =
    Insert { table: "raised_replicas", columns: &["function", "namespace", "raised_from", "raised_to"], key: 2 };

/// One function whose replicas have been raised.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RaisedReplicas {
    /// The function's name in OpenFaaS.
    pub function: String,
    /// The function's namespace in OpenFaaS.
    pub namespace: String,
    /// The replica count before the scaler raised it.
    pub from: u32,
    /// The replica count that the scaler asked for.
    pub to: u32,
}

impl Store {
    /// Replaces all the stored counts.
    pub async fn put_raised_replicas(&self, all: &[RaisedReplicas]) -> Result<()> {
        self.with(async |pool| {
            let mut transaction = pool.begin().await?;
            sqlx::query("DELETE FROM raised_replicas").execute(&mut *transaction).await?;
            RAISED
                .rows(&mut transaction, all, |row, one| {
                    row.bind(&*one.function).bind(&*one.namespace).bind(i64::from(one.from)).bind(i64::from(one.to))
                })
                .await?;
            Ok(transaction.commit().await?)
        })
        .await
    }

    /// Returns the stored counts.
    pub async fn raised_replicas(&self) -> Result<Vec<RaisedReplicas>> {
        const ALL: &str = "SELECT function, namespace, raised_from, raised_to FROM raised_replicas";
        let decode = |(function, namespace, from, to): (String, String, i64, i64)| {
            let [from, to] = [from, to].map(|count| count.try_into().unwrap_or(0));
            RaisedReplicas { function, namespace, from, to }
        };
        self.with(async |pool| Ok(sqlx::query_as(ALL).fetch_all(pool).await?.into_iter().map(decode).collect())).await
    }
}
