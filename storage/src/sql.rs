//! The SQL that both databases share: `$n` parameters, 64-bit integers, text and bytes.

use std::sync::Arc;

use preheat_core::{Duration, Time};
use serde::Serialize;
use sqlx::any::AnyArguments;
use sqlx::query::Query;
use sqlx::{Any, AnyConnection, AssertSqlSafe};

use crate::Result;

/// Batch sizes in descending order, so that any number of rows needs only a few prepared statements.
const ROWS_PER_STATEMENT: [usize; 3] = [64, 8, 1];

pub(crate) type Statement<'a> = Query<'a, Any, AnyArguments>;

/// An `INSERT` of many rows. Only these constants become SQL: every value is bound.
pub(crate) struct Insert {
    pub(crate) table: &'static str,
    pub(crate) columns: &'static [&'static str],
    /// How many leading columns form the key by which a row is replaced. With 0, rows are only added.
    pub(crate) key: usize,
}

impl Insert {
    pub(crate) async fn rows<T: Sync>(
        &self,
        connection: &mut AnyConnection,
        mut rows: &[T],
        bind: impl for<'a> Fn(Statement<'a>, &T) -> Statement<'a>,
    ) -> Result<()> {
        for size in ROWS_PER_STATEMENT {
            if rows.len() < size {
                continue;
            }
            let sql: Arc<str> = self.sql(size, connection.backend_name() == "SQLite").into();
            while let Some((chunk, rest)) = rows.split_at_checked(size) {
                chunk.iter().fold(sqlx::query(AssertSqlSafe(sql.clone())), &bind).execute(&mut *connection).await?;
                rows = rest;
            }
        }
        Ok(())
    }

    /// Builds the statement. SQLite gets `?` parameters, because it looks up each numbered parameter in a list, which
    /// costs more than the insert.
    fn sql(&self, rows: usize, is_sqlite: bool) -> String {
        let width = self.columns.len();
        let parameter = |number: usize| if is_sqlite { "?".to_owned() } else { format!("${number}") };
        let row = |row: usize| (1..=width).map(|column| parameter(row * width + column)).collect::<Vec<_>>().join(",");
        let values = (0..rows).map(row).collect::<Vec<_>>().join("),(");
        let insert = format!("INSERT INTO {} ({}) VALUES ({values})", self.table, self.columns.join(","));
        let (key, rest) = self.columns.split_at(self.key);
        let updates = rest.iter().map(|column| format!("{column} = excluded.{column}")).collect::<Vec<_>>().join(",");
        if key.is_empty() {
            insert
        } else {
            format!("{insert} ON CONFLICT ({}) DO UPDATE SET {updates}", key.join(","))
        }
    }
}

/// Serialises each function's value to JSON.
pub(crate) fn with_json(values: &[(Arc<str>, impl Serialize)]) -> Result<Vec<(Arc<str>, String)>> {
    values.iter().map(|(function, value)| Ok((function.clone(), serde_json::to_string(value)?))).collect()
}

pub(crate) fn time_micros(time: Time) -> i64 {
    duration_micros(time - Time::ZERO)
}

pub(crate) fn duration_micros(duration: Duration) -> i64 {
    i64::try_from(duration.as_micros()).unwrap_or(i64::MAX)
}

pub(crate) fn to_time(micros: i64) -> Time {
    Time::ZERO + to_duration(micros)
}

pub(crate) fn to_duration(micros: i64) -> Duration {
    Duration::from_micros(micros.max(0).unsigned_abs())
}

pub(crate) fn to_count(count: i64) -> u32 {
    count.clamp(0, u32::MAX.into()) as u32
}
