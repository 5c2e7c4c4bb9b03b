//! `preheat status`: each function as the gateway and the scaler last described it in the database.

use std::collections::HashMap;
use std::io::Write;
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use comfy_table::{Table, presets};
use preheat_core::{Span, Time};
use preheat_scaler::Verdict;
use preheat_storage::{Database, Store, StoredFunction};

use crate::config::Config;

/// A running gateway reports every second.
const STALE_AFTER: Span = Span::from_secs(3);

#[tokio::main(flavor = "current_thread")]
pub(crate) async fn print(config: Config) -> Result<()> {
    if let Database::Sqlite(path) = &config.database {
        ensure!(path.exists(), "{} does not exist: no gateway has run with this config yet", path.display());
    }
    let store = Store::new(config.database)?;
    let text = describe(&store).await.with_context(|| format!("cannot read {}", store.database()))?;
    Ok(writeln!(std::io::stdout(), "{text}")?)
}

async fn describe(store: &Store) -> Result<String> {
    let decisions = store.latest_decisions().await?;
    let verdicts: HashMap<_, _> = decisions.into_iter().map(|decision| (decision.function, decision.reason)).collect();
    let mut table = Table::new();
    table.load_style(presets::ASCII_MARKDOWN);
    table.set_header(["Function", "Policy", "Ready", "Starting", "Running", "Waiting", "Target", "Because", "Scaler"]);
    let mut notes = String::new();
    for StoredFunction { name, settings, status } in store.functions().await? {
        let Some(status) = status else { continue };
        let counts = [status.ready, status.starting, status.running, status.waiting, status.target];
        let reason = serde_json::to_value(status.reason)?.as_str().unwrap_or_default().to_owned();
        let verdict = match verdicts.get(&name).map(String::as_str) {
            _ if !settings.policy.is_planned() => "not used",
            None => "no decision yet",
            Some(verdict) if status.planned || !serde_json::from_value(verdict.into()).is_ok_and(Verdict::acts) => {
                verdict
            }
            Some(_) => "plan expired: is the scaler running?",
        };
        let cells =
            [name.to_string(), settings.policy.to_string()].into_iter().chain(counts.map(|count| count.to_string()));
        table.add_row(cells.chain([reason, verdict.to_owned()]));
        if let Some(failure) = status.failure {
            notes += &format!("\n{name}: {failure}. Pre-warming is paused until a start succeeds.");
        }
    }
    match store.last_report().await?.map(|reported| Time::from(SystemTime::now()) - reported) {
        Some(age) if age <= STALE_AFTER => {}
        Some(age) => {
            notes += &format!("\nNo gateway has reported for {:.0} s: this is how it left things.", age.as_secs_f64())
        }
        None => notes += "\nNo gateway has reported yet.",
    }
    Ok(format!("{table}\n{notes}").trim_end().to_owned())
}
