//! `preheat status`: each function as the gateway and the scaler last described it in the database.

use std::collections::HashMap;
use std::io::Write;
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use comfy_table::{Table, presets};
use preheat_core::{QTable, Span, Time};
use preheat_scaler::{Decision, Missing};
use preheat_storage::{Database, Store, StoredFunction};

use crate::config::Config;

/// A running gateway reports every second.
const STALE_AFTER: Span = Span::from_secs(3);
/// A sidecar does every five.
const SIDECAR_STALE_AFTER: Span = Span::from_secs(15);

#[tokio::main(flavor = "current_thread")]
pub(crate) async fn print(config: Config) -> Result<()> {
    let store = open(&config)?;
    let text = describe(&store, &config).await.with_context(|| format!("cannot read {}", store.database()))?;
    Ok(writeln!(std::io::stdout(), "{text}")?)
}

/// For a command that only reads, and so must not make the file.
pub(crate) fn open(config: &Config) -> Result<Store> {
    if let Database::Sqlite(path) = &config.database {
        ensure!(path.exists(), "{} does not exist: nothing has run with this config yet", path.display());
    }
    Ok(Store::new(config.database.clone())?)
}

async fn describe(store: &Store, config: &Config) -> Result<String> {
    let mut decisions: HashMap<_, Decision> = HashMap::new();
    for stored in store.latest_decisions().await? {
        decisions.insert(stored.function, serde_json::from_str(&stored.detail)?);
    }
    let mut table = Table::new();
    table.load_style(presets::ASCII_MARKDOWN);
    table.set_header(["Function", "Policy", "Ready", "Starting", "Running", "Waiting", "Target", "Because", "Scaler"]);
    let mut notes = String::new();
    let (reporter, patience) =
        if config.is_sidecar() { ("sidecar", SIDECAR_STALE_AFTER) } else { ("gateway", STALE_AFTER) };
    for StoredFunction { name, settings, status } in store.functions().await? {
        let Some(status) = status else { continue };
        let counts = [status.ready, status.starting, status.running, status.waiting, status.target];
        let is_planned_for = settings.policy.needs_scaler() || settings.floor.is_some();
        let decision = decisions.get(&name).filter(|_| is_planned_for);
        let verdict = match decision {
            _ if !is_planned_for => "not used",
            _ if !config.is_scaler_on() => "off",
            None if status.measured.start_time.is_none() && status.starting == 0 => "no call yet",
            None => "no decision yet",
            Some(decision) if status.planned || !decision.verdict.acts() => decision.verdict.name(),
            Some(_) if config.is_sidecar() => "plan expired",
            Some(_) => "plan expired: is the scaler running?",
        };
        let cells =
            [name.to_string(), settings.policy.to_string()].into_iter().chain(counts.map(|count| count.to_string()));
        table.add_row(cells.chain([status.reason.to_string(), verdict.to_owned()]));
        if let Some(failure) = status.failure {
            notes += &format!("\n{name}: {failure}. Pre-warming is paused until a start succeeds.");
        }
        notes.extend(decision.map(|decision| describe_missing(&name, decision.missing, reporter)));
        if let Some(table) = status.q_table {
            notes += &describe_q_table(&name, &table);
        }
    }
    for (function, notice) in store.notices().await? {
        notes += &if function.is_empty() { format!("\n{notice}") } else { format!("\n{function}: {notice}") };
    }
    match store.last_report().await?.map(|reported| Time::from(SystemTime::now()) - reported) {
        Some(age) if age <= patience => {}
        Some(age) => {
            notes +=
                &format!("\nNo {reporter} has reported for {:.0} s: this is how it left things.", age.as_secs_f64())
        }
        None => notes += &format!("\nNo {reporter} has reported yet."),
    }
    Ok(format!("{table}\n{notes}").trim_end().to_owned())
}

pub(crate) fn describe_missing(function: &str, missing: Missing, reporter: &str) -> String {
    let wanted = [(missing.slots, "of history"), (missing.active_slots, "with calls")];
    let wanted: Vec<_> = wanted
        .iter()
        .filter(|(slots, _)| *slots > 0)
        .map(|(slots, kind)| format!("{slots} more slot(s) {kind}"))
        .collect();
    let mut text = if wanted.is_empty() {
        String::new()
    } else {
        format!("\n{function}: pre-warming needs {}.", wanted.join(" and "))
    };
    if let unwatched @ 1.. = missing.unwatched_slots {
        let recent = Missing::RECENT_SLOTS;
        text += &format!(
            "\n{function}: no {reporter} watched {unwatched} of the last {recent} slots, which count as unknown."
        );
    }
    text
}

fn describe_q_table(function: &str, table: &QTable) -> String {
    let mut text = String::new();
    for row in &table.rows {
        let (percent, steps) = (row.percent, table.steps);
        text += &format!("\n{function}: its {} utilisation is {percent}%, learnt from {steps} minute(s).", row.bound);
        for cell in &row.cells {
            text += &format!("\n  {:>3}%  Q = {:>7.3}  after {} minute(s)", cell.percent, cell.value, cell.visits);
        }
    }
    text
}
