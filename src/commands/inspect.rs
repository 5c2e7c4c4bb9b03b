//! `preheat status`, `explain`, `models` and `dashboard`, which need only the database and the state folder.

use std::time::SystemTime;

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, Subcommand};
use preheat_console::{Checkpoint, Dashboard, Insight, Status};
use preheat_core::{Duration, Time};
use preheat_storage::{Database, Store};
use serde::Serialize;
use serde_json::json;

use super::Reporting;
use crate::config::Config;
use crate::state;

#[derive(Args)]
pub(crate) struct ExplainArgs {
    /// The function
    name: String,
    /// Such as 2026-01-31T12:00:00Z, or 10m for so long ago [default: now]
    #[arg(long, value_parser = moment, value_name = "TIME")]
    at: Option<Time>,
    #[command(flatten)]
    reporting: Reporting,
}

#[derive(Args)]
pub(crate) struct ModelsArgs {
    #[command(subcommand)]
    change: Option<ModelChange>,
    #[command(flatten)]
    reporting: Reporting,
}

#[derive(Subcommand)]
enum ModelChange {
    /// List the checkpoints
    List,
    /// Have the scaler use one as it is, and learn no more
    Pin {
        /// By default the one in use
        checkpoint: Option<i64>,
    },
    /// Have it go on learning, from the latest
    Unpin,
    /// Set aside all that was learnt after a checkpoint
    Rollback {
        /// By default the one before that in use; 0 is the starting weights
        checkpoint: Option<i64>,
    },
}

#[derive(Serialize)]
struct LocatedStatus {
    #[serde(flatten)]
    status: Status,
    state_folder: String,
    database: String,
}

fn moment(text: &str) -> Result<Time, String> {
    let ago =
        || text.trim().trim_end_matches("ago").parse::<Duration>().map(|span| Time::from(SystemTime::now()) - span);
    text.parse().or_else(|expected| ago().map_err(|_| format!("{expected}, or a span such as 10m")))
}

/// Reads the database where it is at present, which before an upgraded gateway's first start is its old place.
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
pub(crate) async fn status(reporting: Reporting) -> Result<()> {
    let config = Config::read(&reporting.file.config)?;
    let insight = open(&config, Store::read_only).await?;
    let (status, database) = (insight.status().await?, insight.store.database().to_string());
    let state_folder = state::find_folder(&config).display().to_string();
    let text = format!("{status}\n\nState folder: {state_folder}\nDatabase: {database}");
    reporting.output.print(text, LocatedStatus { status, state_folder, database })
}

#[tokio::main(flavor = "current_thread")]
pub(crate) async fn explain(ExplainArgs { name, at, reporting }: ExplainArgs) -> Result<()> {
    let insight = open(&Config::read(&reporting.file.config)?, Store::read_only).await?;
    let explanation = insight.explain(&name, at.unwrap_or(SystemTime::now().into())).await?;
    reporting.output.print(&explanation, &explanation)
}

#[tokio::main(flavor = "current_thread")]
pub(crate) async fn models(ModelsArgs { change, reporting }: ModelsArgs) -> Result<()> {
    let change = change.unwrap_or(ModelChange::List);
    let access = if matches!(change, ModelChange::List) { Store::read_only } else { Store::existing };
    let insight = open(&Config::read(&reporting.file.config)?, access).await?;
    let (store, all) = (&insight.store, insight.models().await?.0);
    let in_use = || {
        all.iter()
            .find(|one| one.in_use)
            .map(|one| one.id)
            .context("the starting weights are in use, and no checkpoint")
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
                "there is no later checkpoint to set aside; `preheat models pin` drops what was learnt since the last"
            )
        }
        ModelChange::Rollback { checkpoint: Some(id) } => {
            store.roll_models_back(if id == 0 { 0 } else { usable(id)? }).await?
        }
        ModelChange::Rollback { checkpoint: None } => {
            let present = in_use()?;
            let before = all.iter().find(|one| one.id < present && one.set_aside.is_none());
            store.roll_models_back(before.map_or(0, |one| one.id)).await?;
        }
    }
    let models = insight.models().await?;
    reporting.output.print(&models, &models)
}

pub(crate) fn dashboard(reporting: Reporting) -> Result<()> {
    let config = Config::read(&reporting.file.config)?;
    let url = Dashboard::address(config.admin_listen, state::find_folder(&config))?;
    reporting.output.print(&url, json!({ "url": url }))
}
