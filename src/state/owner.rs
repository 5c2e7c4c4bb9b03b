//! Records which config a state folder belongs to, so that the state follows a folder that is renamed or moved.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::files::write_atomically;

const FILE: &str = "config.json";

#[derive(PartialEq, Serialize, Deserialize)]
struct Owner {
    config: PathBuf,
    /// The inode and creation time of the config's folder. The time is needed because inode numbers are reused.
    folder: Option<(u64, SystemTime)>,
}

impl Owner {
    fn of(config: &Path) -> Self {
        let metadata = config.parent().and_then(|folder| folder.metadata().ok());
        Self { config: config.into(), folder: metadata.and_then(|found| Some((found.ino(), found.created().ok()?))) }
    }

    fn read(state_folder: &Path) -> Option<Self> {
        serde_json::from_slice(&fs::read(state_folder.join(FILE)).ok()?).ok()
    }
}

/// Records the folder's owner. The record is only a hint, so a failure to write it is ignored.
pub(super) fn record(config: &Path, state_folder: &Path) {
    let owner = Owner::of(config);
    if Owner::read(state_folder).as_ref() != Some(&owner)
        && let Ok(json) = serde_json::to_string(&owner)
    {
        let _ = write_atomically(&state_folder.join(FILE), json.as_bytes());
    }
}

/// The state folder that this config had before its folder was moved, if it has none under its present path.
pub(super) fn previous_folder(config: &Path, state_folder: &Path) -> Option<PathBuf> {
    let now = Some(Owner::of(config)).filter(|now| now.folder.is_some() && !state_folder.exists())?;
    let was_ours = |before: Owner| {
        // With a bind mount, one folder has two paths at once, and has not moved.
        let has_moved = Owner::of(&before.config).folder != before.folder;
        before.folder == now.folder && before.config.file_name() == config.file_name() && has_moved
    };
    let mut all = state_folder.parent()?.read_dir().ok()?.flatten().map(|entry| entry.path());
    all.find(|folder| Owner::read(folder).is_some_and(was_ours))
}

/// Renames the [`previous_folder`] to `state_folder`, and returns whether there was one.
pub(super) fn follow_config(config: &Path, state_folder: &Path) -> Result<bool> {
    let Some(earlier) = previous_folder(config, state_folder) else { return Ok(false) };
    match fs::rename(&earlier, state_folder) {
        // Another process that started at the same moment has already renamed the folder.
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(false),
        renamed => renamed.with_context(|| {
            format!("the config has moved, but its state folder {} cannot be renamed", earlier.display())
        })?,
    }
    tracing::info!("the config has moved, so {} is now {}", earlier.display(), state_folder.display());
    Ok(true)
}
