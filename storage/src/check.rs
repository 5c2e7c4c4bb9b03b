//! Reads a whole database, to find damage before the gateway or the scaler meets it.

use std::path::Path;
use std::time::Duration;

use preheat_core::{Plan, plural};
use sqlx::{AnyConnection, AssertSqlSafe, Connection, Executor};

use crate::store::within;
use crate::{Error, Result, Store, schema, sqlite};

const CHECK_TIMEOUT: Duration = Duration::from_secs(300);

impl Store {
    /// Checks the whole database without writing to it, and returns one message for each problem.
    pub async fn find_damage(&self) -> Result<Vec<String>> {
        if self.database().path().is_some_and(is_open_but_deleted) {
            return Err(Error::Deleted);
        }
        self.open().await?;
        let mut connection = self.connect().await?;
        let checking = async {
            let mut findings = Vec::new();
            for (table, columns) in expected_tables(self.stored_version().await?).await? {
                if let Err(error) = self.check_table(&mut connection, &table, &columns).await {
                    if error.is_outage() {
                        return Err(error);
                    }
                    findings.push(format!("table {table}: {error}"));
                }
            }
            // This also covers the list of free pages, which belongs to no table.
            if findings.is_empty() && self.database().path().is_some() {
                findings.extend(integrity_check(&mut connection, "1").await.err().map(|error| error.to_string()));
            }
            Ok(findings)
        };
        let findings = within(CHECK_TIMEOUT, checking).await;
        let _ = connection.close().await;
        findings
    }

    async fn check_table(&self, connection: &mut AnyConnection, table: &str, columns: &str) -> Result<()> {
        connection.execute(AssertSqlSafe(format!("SELECT {columns} FROM {table} WHERE 1 = 0"))).await?;
        if self.database().path().is_some() {
            integrity_check(connection, table).await?;
        } else {
            // Postgres has no such check built in, but it notices damage in the pages that it reads.
            let every_value = format!("SELECT MAX(length(CAST({table} AS TEXT))) FROM {table}");
            connection.execute(AssertSqlSafe(every_value)).await?;
        }
        match table {
            "functions" => self.functions().await.map(drop),
            "savings" => self.savings().await.map(drop),
            "models" => self.models().await.map(drop),
            "plans" => check_json::<Plan>(connection, "SELECT plan FROM plans").await,
            "deployments" => check_json::<serde_json::Value>(connection, "SELECT spec FROM deployments").await,
            "placement_table" => {
                check_json::<serde_json::Value>(connection, "SELECT content FROM placement_table").await
            }
            "secrets" => {
                let is_unreadable = |(name, sealed): &(String, Vec<u8>)| {
                    self.cipher.as_ref().is_some_and(|cipher| cipher.unseal(name, sealed).is_none())
                };
                match self.secrets().await?.into_iter().find(is_unreadable) {
                    None => Ok(()),
                    Some((name, _)) => {
                        Err(Error::Damaged(format!("{name} cannot be read with the key in `state_folder`")))
                    }
                }
            }
            "async_calls" => match self.unreadable_calls(connection).await? {
                0 => Ok(()),
                count => Err(Error::Damaged(format!(
                    "{} cannot be read with the key in `state_folder`",
                    plural(count, "call")
                ))),
            },
            _ => Ok(()),
        }
    }
}

/// Lists the tables and columns of this schema version, by migrating an in-memory database. SQLite and Postgres use the
/// same names.
async fn expected_tables(version: i64) -> Result<Vec<(String, String)>> {
    const TABLES: &str = "SELECT t.name, group_concat(c.name) FROM sqlite_master t, pragma_table_info(t.name) c \
        WHERE t.type = 'table' AND t.name <> $1 GROUP BY t.name";
    let mut reference = AnyConnection::connect("sqlite::memory:").await?;
    schema::migrations(true).run_direct(Some(version), &mut reference, false).await?;
    Ok(sqlx::query_as(TABLES).bind(schema::HISTORY).fetch_all(&mut reference).await?)
}

/// Runs SQLite's integrity check. `argument` is a table's name or, to check the whole file, the number of problems to
/// stop after.
async fn integrity_check(connection: &mut AnyConnection, argument: &str) -> Result<()> {
    let check = sqlx::query_scalar(AssertSqlSafe(format!("PRAGMA integrity_check({argument})")));
    let first: String = check.fetch_one(connection).await?;
    let finding = first.lines().find(|line| !line.starts_with("***")).unwrap_or(&first);
    if finding == "ok" { Ok(()) } else { Err(Error::Damaged(finding.into())) }
}

async fn check_json<T: serde::de::DeserializeOwned>(connection: &mut AnyConnection, query: &'static str) -> Result<()> {
    let texts: Vec<String> = sqlx::query_scalar(query).fetch_all(connection).await?;
    texts.iter().try_for_each(|text| Ok(serde_json::from_str::<T>(text).map(drop)?))
}

/// Returns whether a running process still has a deleted database, or its deleted write-ahead log, open at this path.
fn is_open_but_deleted(path: &Path) -> bool {
    let list = |folder: &Path| folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let real = path.parent().and_then(|folder| folder.canonicalize().ok()).zip(path.file_name());
    let real = real.map_or_else(|| path.into(), |(folder, name)| folder.join(name));
    let deleted = [" (deleted)", "-wal (deleted)"].map(|suffix| sqlite::beside(&real, suffix));
    let mut descriptors = list(Path::new("/proc")).flat_map(|process| list(&process.join("fd")));
    descriptors.any(|descriptor| descriptor.read_link().is_ok_and(|target| deleted.contains(&target)))
}
