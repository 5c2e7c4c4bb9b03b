//! `preheat status`, `explain`, `models` and `dashboard`, which need only the database and the state folder.

use std::time::SystemTime;

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, Subcommand};
use preheat_console::{Checkpoint, Dashboard, Insight, Status};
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
    change: Option<ModelChange>,
    #[command(flatten)]
    report: ReportArgs,
}

#[derive(Subcommand)]
enum ModelChange {
    /// List the checkpoints
    List,
    /// Make the scaler use a checkpoint unchanged, and stop learning
    Pin {
        /// The checkpoint to pin [default: the one in use]
        checkpoint: Option<i64>,
    },
    /// Resume learning from the latest checkpoint
    Unpin,
    /// Return to a checkpoint, and set aside everything learnt after it
    Rollback {
        /// The checkpoint to return to, or 0 for the starting weights [default: the one before the one in use]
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

fn parse_time(text: &str) -> Result<Time, String> {
    let ago = || {
        text.trim().trim_end_matches("ago").parse::<Duration>().map(|duration| Time::from(SystemTime::now()) - duration)
    };
    text.parse().or_else(|expected| ago().map_err(|_| format!("{expected}, or a duration such as 10m")))
}

/// Opens the database at its current location, which is the old default until an upgraded gateway first starts.
async fn open(config: &Config, store: fn(Database) -> preheat_storage::Result<Store>) -> Result<Insight> {
    let database = state::find_database(config).await?;
    if let Some(path) = database.path() {
        ensure!(path.exists(), "{} does not exist: nothing has run with this config yet", path.display());
    }
    let opening = async {
        let store = store(database.clone())?;
        store.open().await.map(|()| store)
    };
    Ok(config.insight(opening.await.with_context(|| format!("cannot read {database}"))?))
}

#[tokio::main(flavor = "current_thread")]
pub(crate) async fn status(report: ReportArgs) -> Result<()> {
    let config = Config::read(&report.file.config)?;
    let insight = open(&config, Store::read_only).await?;
    let (status, database) = (insight.status().await?, insight.store.database().to_string());
    let state_folder = state::find_folder(&config).display().to_string();
    let text = format!("{status}\n\nState folder: {state_folder}\nDatabase: {database}");
    report.output.print(text, StatusReport { status, state_folder, database })
}

#[tokio::main(flavor = "current_thread")]
pub(crate) async fn explain(ExplainArgs { name, at, report }: ExplainArgs) -> Result<()> {
    let insight = open(&Config::read(&report.file.config)?, Store::read_only).await?;
    let explanation = insight.explain(&name, at.unwrap_or(SystemTime::now().into())).await?;
    report.output.print(&explanation, &explanation)
}

#[tokio::main(flavor = "current_thread")]
pub(crate) async fn models(ModelsArgs { change, report }: ModelsArgs) -> Result<()> {
    let change = change.unwrap_or(ModelChange::List);
    let access = if matches!(change, ModelChange::List) { Store::read_only } else { Store::existing };
    let insight = open(&Config::read(&report.file.config)?, access).await?;
    let (store, all) = (&insight.store, insight.models().await?.0);
    let in_use = || {
        all.iter()
            .find(|one| one.in_use)
            .map(|one| one.id)
            .context("no checkpoint is in use: the scaler is using the starting weights")
    };
    let usable = |id: i64| match all.iter().find(|one| one.id == id) {
        None => bail!("there is no checkpoint {id}; `preheat models` lists them"),
        Some(Checkpoint { set_aside: Some(cause), .. }) => bail!("checkpoint {id} has been set aside: {cause}"),
        Some(_) => Ok(id),
    };
    match change {
        ModelChange::List => {}
        ModelChange::Pin { checkpoint } => store.pin_model(Some(checkpoint.map_or_else(in_use, usable)?)).await?,
        ModelChange::Unpin => store.pin_model(None).await?,
        ModelChange::Rollback { checkpoint: Some(id) } if id == in_use().unwrap_or(0) => {
            bail!(
                "there is no later checkpoint to set aside; to drop what was learnt since the last checkpoint, \
                run `preheat models pin`"
            )
        }
        ModelChange::Rollback { checkpoint: Some(id) } => {
            store.roll_models_back(if id == 0 { 0 } else { usable(id)? }).await?
        }
        ModelChange::Rollback { checkpoint: None } => {
            let current = in_use()?;
            let before = all.iter().find(|one| one.id < current && one.set_aside.is_none());
            store.roll_models_back(before.map_or(0, |one| one.id)).await?;
        }
    }
    let models = insight.models().await?;
    report.output.print(&models, &models)
}

pub(crate) fn dashboard(report: ReportArgs) -> Result<()> {
    let config = Config::read(&report.file.config)?;
    let url = Dashboard::address(config.admin_listen, state::find_folder(&config))?;
    report.output.print(&url, json!({ "url": url }))
}
