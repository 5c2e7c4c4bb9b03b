//! Chooses where the database and the credentials are kept when the config does not say.
//!
//! These files must not be next to the config: functions run in that folder, and one that serves files would expose
//! them.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use preheat_storage::Database;
use sha2::{Digest, Sha256};

pub(crate) const DATABASE_FILE: &str = "preheat.db";

/// The base folder for a user without a home folder, such as the user in Preheat's container images.
pub(crate) const SYSTEM_FOLDER: &str = "/var/lib/preheat";

const MAX_NAME_LENGTH: usize = 40;

/// Which locations the config leaves unset, so that Preheat chooses them.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Defaults {
    /// The config's path, as [`config_identity`] gives it.
    pub(crate) config: PathBuf,
    pub(crate) for_folder: bool,
    pub(crate) for_database: bool,
}

/// Returns the same path for a config however its folder is reached. A symbolic link in the last component is not
/// followed, because Kubernetes and deployment tools point it at a new file with each change.
pub(crate) fn config_identity(path: &Path) -> PathBuf {
    // `/dev/fd` resolves to a folder in `/proc` that differs for each process.
    let folder = path.parent().and_then(|folder| folder.canonicalize().ok()).filter(|real| !real.starts_with("/proc"));
    folder.zip(path.file_name()).map_or_else(|| path.into(), |(folder, name)| folder.join(name))
}

/// Returns the state folder for a config that does not set one. `database` is the database that it sets, if any.
pub(crate) fn default_folder(config: &Path, database: Option<&Database>) -> PathBuf {
    // Unrelated gateways share a path such as `/dev/null`, and only their databases tell them apart.
    let name = folder_name(config, database.filter(|_| !config.is_file()));
    base_folder(std::env::var_os("XDG_STATE_HOME"), std::env::home_dir()).join(name)
}

/// Returns the parent of all state folders. The XDG specification says to ignore a relative path. A home of `/` is
/// ignored too, because container runtimes give it to users who have none.
pub(crate) fn base_folder(state_home: Option<OsString>, home: Option<PathBuf>) -> PathBuf {
    let in_home =
        home.filter(|home| home.is_absolute() && home.parent().is_some()).map(|home| home.join(".local/state"));
    let state_home = state_home.map(PathBuf::from).filter(|path| path.is_absolute()).or(in_home);
    state_home.map_or_else(|| SYSTEM_FOLDER.into(), |path| path.join("preheat"))
}

/// Whether `path`, which need not exist yet, is inside `folder`.
pub(crate) fn is_within(path: &Path, folder: &Path) -> bool {
    let existing = path.ancestors().find_map(|ancestor| ancestor.canonicalize().ok());
    existing.zip(folder.canonicalize().ok()).is_some_and(|(path, folder)| path.starts_with(folder))
}

/// Joins the name of the config's folder, for readability, with a hash of the config's path. The result must never
/// change between releases.
pub(crate) fn folder_name(config: &Path, database: Option<&Database>) -> String {
    let label = config.parent().and_then(Path::file_name).unwrap_or("root".as_ref()).to_string_lossy();
    let label = label.chars().filter(|c| c.is_ascii_alphanumeric() || matches!(c, '-' | '_')).take(MAX_NAME_LENGTH);
    let database = database.map(|database| format!("\n{database}")).unwrap_or_default();
    let hash = Sha256::digest([config.as_os_str().as_encoded_bytes(), database.as_bytes()].concat());
    let hash = hex::encode(&hash[..8]);
    format!("{}-{hash}", String::from_iter(label)).trim_start_matches('-').to_owned()
}
