//! `preheat status`, `explain`, `models` and `dashboard`, which need only the database and the state folder.

use std::time::SystemTime;

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, Subcommand};
use preheat_console::{Checkpoint, Dashboard, Error, Explanation, Inspector, Status, WakeExplanation};
use preheat_core::{Duration, Time};
use preheat_storage::{Database, Store};
use serde::Serialize;
use serde_json::json;

use super::ReportArgs;
use crate::config::Config;
use crate::state;

#[derive(Args)]
pub(crate) struct ExplainArgs {
    /// The function's name
    name: String,
    /// The time to explain, such as 2026-01-31T12:00:00Z, or 10m for ten minutes ago [default: now]
    #[arg(long, value_parser = parse_time, value_name = "TIME")]
    at: Option<Time>,
    #[command(flatten)]
    report: ReportArgs,
}

#[derive(Args)]
pub(crate) struct ModelsArgs {
    #[command(subcommand)]
    command: Option<ModelsCommand>,
    #[command(flatten)]
    report: ReportArgs,
}

#[derive(Subcommand)]
enum ModelsCommand {
    /// List the checkpoints
    List,
    /// Pin the scaler to a checkpoint, and stop online learning
    Pin {
        /// The checkpoint to pin [default: the one in use]
        checkpoint: Option<i64>,
    },
    /// Resume learning from the latest checkpoint
    Unpin,
    /// Roll back to a checkpoint. Later checkpoints are never used again
    Rollback {
        /// The checkpoint to return to, or 0 for the starting weights [default: the checkpoint before the current one]
        checkpoint: Option<i64>,
    },
}

#[derive(Serialize)]
struct StatusReport {
    #[serde(flatten)]
    status: Status,
    state_folder: String,
    database: String,
}

#[derive(Serialize)]
struct ExplainReport {
    #[serde(flatten)]
    decision: Option<Explanation>,
    #[serde(flatten)]
    wake: Option<WakeExplanation>,
}

fn parse_time(text: &str) -> Result<Time, String> {
    let ago = || {
        text.trim().trim_end_matches("ago").parse::<Duration>().map(|duration| Time::from(SystemTime::now()) - duration)
    };
    text.parse().or_else(|error| ago().map_err(|_| format!("{error}, or a duration such as 10m")))
}

/// Opens the database. After an upgrade, it stays at the old default path until the gateway first starts.
async fn open(config: &Config, new_store: fn(Database) -> preheat_storage::Result<Store>) -> Result<Inspector> {
    let database = state::find_database(config).await?;
    if let Some(path) = database.path() {
        ensure!(path.exists(), "{} does not exist: nothing has run with this config yet", path.display());
    }
    let opening = async {
        let store = new_store(database.clone())?;
        store.open().await.map(|()| store)
    };
    Ok(config.inspector(opening.await.with_context(|| format!("cannot read {database}"))?))
}

#[tokio::main(flavor = "current_thread")]
pub(crate) async fn status(report: ReportArgs) -> Result<()> {
    let config = Config::read(&report.file.config)?;
    let inspector = open(&config, Store::read_only).await?;
    let (status, database) = (inspector.status().await?, inspector.store.database().to_string());
    let state_folder = state::find_folder(&config).display().to_string();
    let text = format!("{status}\n\nState folder: {state_folder}\nDatabase: {database}");
    report.output.print(text, StatusReport { status, state_folder, database })
}

#[tokio::main(flavor = "current_thread")]
pub(crate) async fn explain(ExplainArgs { name, at, report }: ExplainArgs) -> Result<()> {
    let inspector = open(&Config::read(&report.file.config)?, Store::read_only).await?;
    let wake = inspector.explain_wake(&name, at).await?;
    let (text, decision) = match inspector.explain(&name, at.unwrap_or(SystemTime::now().into())).await {
        Ok(decision) => (decision.to_string(), Some(decision)),
        Err(Error::Missing(cause)) if wake.is_some() => (format!("{name}: {cause}."), None),
        Err(error) => return Err(error.into()),
    };
    let text = wake.iter().fold(text, |text, wake| format!("{text}\n\n{wake}"));
    report.output.print(text, ExplainReport { decision, wake })
}

#[tokio::main(flavor = "current_thread")]
pub(crate) async fn models(ModelsArgs { command, report }: ModelsArgs) -> Result<()> {
    let command = command.unwrap_or(ModelsCommand::List);
    let new_store = if matches!(command, ModelsCommand::List) { Store::read_only } else { Store::read_write };
    let inspector = open(&Config::read(&report.file.config)?, new_store).await?;
    let (store, checkpoints) = (&inspector.store, inspector.models().await?.0);
    let in_use = || {
        checkpoints
            .iter()
            .find(|saved| saved.in_use)
            .map(|saved| saved.id)
            .context("no checkpoint is in use: the scaler is using the starting weights")
    };
    let usable = |id: i64| match checkpoints.iter().find(|saved| saved.id == id) {
        None => bail!("there is no checkpoint {id}; `preheat models` lists them"),
        Some(Checkpoint { set_aside: Some(cause), .. }) => bail!("checkpoint {id} has been set aside: {cause}"),
        Some(_) => Ok(id),
    };
    match command {
        ModelsCommand::List => {}
        ModelsCommand::Pin { checkpoint } => store.pin_model(Some(checkpoint.map_or_else(in_use, usable)?)).await?,
        ModelsCommand::Unpin => store.pin_model(None).await?,
        ModelsCommand::Rollback { checkpoint: Some(id) } if id == in_use().unwrap_or(0) => {
            bail!(
                "there is no later checkpoint, because that one is in use; to discard what was learnt since then and \
                stop learning, run `preheat models pin`"
            )
        }
        ModelsCommand::Rollback { checkpoint: Some(id) } => {
            store.roll_models_back(if id == 0 { 0 } else { usable(id)? }).await?
        }
        ModelsCommand::Rollback { checkpoint: None } => {
            let current = in_use()?;
            let before = checkpoints.iter().find(|saved| saved.id < current && saved.set_aside.is_none());
            store.roll_models_back(before.map_or(0, |saved| saved.id)).await?;
        }
    }
    let models = inspector.models().await?;
    report.output.print(&models, &models)
}

pub(crate) fn dashboard(report: ReportArgs) -> Result<()> {
    let config = Config::read(&report.file.config)?;
    let url = Dashboard::url(config.admin_listen, state::find_folder(&config))?;
    report.output.print(&url, json!({ "url": url }))
}
