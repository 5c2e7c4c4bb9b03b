//! The checks that `preheat doctor` runs on the database, the keys and the model weights.

use anyhow::{Context, Result, bail};
use preheat_console::stored_cipher;
use preheat_storage::{Cipher, Error, Store};

use super::{Finding, finding};
use crate::config::Config;
use crate::ml::Ml;
use crate::state;

/// Always returns a finding for the database. Other parts get a finding only if there is something to report.
pub(super) async fn check(config: &Config, ml: Option<&Ml>) -> Vec<Finding> {
    let (cipher, mut findings) = match stored_cipher(&state::find_folder(config), config.has_peers()) {
        // If the key file has been lost, any other key shows which rows were encrypted with it.
        Ok(cipher) => (cipher.or(Cipher::new([[0; 32]])), Vec::new()),
        Err(error) => (None, vec![finding("key", true, Err(error))]),
    };
    let store = state::find_database(config)
        .await
        .and_then(|database| Store::read_only(database.clone()).with_context(|| format!("cannot use {database}")));
    match store.map(|store| store.with_cipher(cipher)) {
        Ok(store) => {
            findings.push(finding("database", true, database(&store).await));
            if let Some(ml) = ml.filter(|_| store.is_open()) {
                findings.extend(checkpoints(&store, ml).await.transpose().map(|found| finding("model", true, found)));
            }
        }
        Err(error) => findings.push(finding("database", true, Err(error))),
    }
    if let Some((ml, path)) = ml.zip(config.scaler_config(false).weights) {
        let checked = ml.check_weights_file(&path);
        findings.push(finding("weights", true, checked.map(|()| format!("{} is intact", path.display()))));
    }
    findings
}

async fn database(store: &Store) -> Result<String> {
    let database = store.database();
    match store.find_damage().await {
        Ok(damage) if damage.is_empty() => Ok(format!("{database} is reachable, and no damage was found")),
        Ok(damage) => bail!("{database} is damaged: {}", damage.join("; ")),
        Err(Error::Empty) if database.path().is_some() => Ok(format!("{database} will be created at the first start")),
        Err(Error::Empty) => Ok(format!("{database} is reachable, and its tables will be created at the first start")),
        Err(Error::Older { .. }) => {
            Ok(format!("{database} is reachable, and will be brought up to date at the next start"))
        }
        Err(error) => Err(error).with_context(|| format!("cannot use {database}")),
    }
}

/// Checks the checkpoint that the scaler will use, and the newest one if that is different. A damaged checkpoint that
/// the scaler has set aside counts as a failure until the scaler saves another. An unreadable table is left to the
/// database's finding.
async fn checkpoints(store: &Store, ml: &Ml) -> Result<Option<String>> {
    let (Ok(all), Ok(chosen)) = (store.models().await, store.chosen_model().await) else { return Ok(None) };
    let chosen = chosen.map(|(id, _)| id);
    for id in all.first().map(|newest| newest.id).filter(|&newest| Some(newest) != chosen).into_iter().chain(chosen) {
        ml.check_weights(&store.model(id).await?).with_context(|| format!("checkpoint {id} is damaged"))?;
    }
    Ok(chosen.map(|id| format!("checkpoint {id} is intact")))
}
