//! Prepares the state folder at a start, and moves what an earlier release kept elsewhere into it.

mod container;
mod files;
mod moving;
mod old_defaults;
mod owner;
#[cfg(test)]
mod tests;

use std::fs::{DirBuilder, File};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use preheat_backends::Runtime;
use preheat_console::ServingConfig;
use preheat_storage::Database;

use self::moving::Move;
use self::old_defaults::OldDefaults;
use crate::config::Config;

const LOCK_FILE: &str = "start-lock";

/// Creates the state folder, and moves any state at the old default locations into it. Every program that writes state
/// calls this first. A program that needs no credentials leaves the folder alone unless its database is there.
pub(crate) async fn prepare(config: &Config, needs_credentials: bool) -> Result<()> {
    let (mut defaults, folder) = (config.defaults.clone(), &config.state_folder);
    defaults.for_folder &= needs_credentials || defaults.for_database;
    if !defaults.for_database {
        config.database.path().map_or(Ok(()), old_defaults::check_named_database)?;
    }
    if !defaults.for_folder && !defaults.for_database {
        return Ok(());
    }
    let old = OldDefaults::new(&defaults, folder);
    if defaults.for_folder && owner::follow_config(&defaults.config, folder)? {
        old.update_notes();
    }
    let _lock = match lock(folder) {
        // The gateway can serve calls without credentials, and reports what is missing.
        Err(_) if !defaults.for_database && old.credentials().is_empty() => return old.check_notes(),
        lock => lock
            .with_context(|| format!("cannot write to {}; set `state_folder`, or XDG_STATE_HOME", folder.display()))?,
    };
    Move::plan(&old).await?.run().await?;
    old.check_notes()?;
    if defaults.for_folder {
        owner::record(&defaults.config, folder);
        if container::leaves_volume(&defaults.config, folder) {
            tracing::warn!("{} will be lost when this container is removed; mount a volume there", folder.display());
        }
    }
    Ok(())
}

/// Locks the folder, so that a gateway and a scaler that start at the same moment take turns.
fn lock(folder: &Path) -> std::io::Result<File> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let file = File::options().write(true).create(true).truncate(false).mode(0o600).open(folder.join(LOCK_FILE))?;
    file.lock().map(|()| file)
}

/// Finds the folder that holds the credentials now, without changing anything. Before the first start, it may be the
/// old default.
pub(crate) fn find_folder(config: &Config) -> PathBuf {
    let folder = current_folder(config);
    OldDefaults::new(&config.defaults, &folder).unmoved_folder().unwrap_or(folder)
}

/// Finds the database, without changing anything. Before the first start, it may be at the old default location.
pub(crate) async fn find_database(config: &Config) -> Result<Database> {
    if !config.defaults.for_database {
        return Ok(config.database.clone());
    }
    let old = OldDefaults::new(&config.defaults, &current_folder(config));
    match old.unmoved_database().await?.or_else(|| old.unfinished_database()) {
        Some(path) => Ok(Database::Sqlite(path)),
        None => old.check_database_note().map(|()| Database::Sqlite(old.new_database())),
    }
}

fn current_folder(Config { defaults, state_folder, .. }: &Config) -> PathBuf {
    let earlier = defaults.for_folder.then(|| owner::previous_folder(&defaults.config, state_folder)).flatten();
    earlier.unwrap_or_else(|| state_folder.clone())
}

/// Warns if state is inside a function's working directory. That happens only when the config sets such a path.
pub(crate) fn warn_if_exposed(config: &Config, configured: &ServingConfig) {
    let places = [("database", config.database.path()), ("state_folder", Some(&*config.state_folder))];
    let real = places.into_iter().filter_map(|(key, path)| Some((key, path?.canonicalize().ok()?)));
    let real = Vec::from_iter(real);
    let exposed = configured.functions.iter().find_map(|function| {
        let Runtime::Process(program) = &function.runtime else { return None };
        let directory = program.directory.canonicalize().ok()?;
        real.iter().find(|(_, path)| path.starts_with(&directory)).map(|(key, path)| (&function.name, key, path))
    });
    if let Some((name, key, path)) = exposed {
        tracing::warn!(
            "{} (`{key}`) is in the folder that {name} runs in; make sure that {name} does not serve it",
            path.display()
        );
    }
}
