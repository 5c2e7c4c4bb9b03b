//! Finds the state that release 0.1.0 kept next to a config, and whether it has moved. Nothing here changes a database.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use preheat_console::{MOVED_FROM_FILE, STATE_FILES};
use preheat_storage::{Database, Error, MoveNote, Store};

use super::files::write_atomically;
use crate::state_location::{DATABASE_FILE, Defaults};

/// A config's old default locations, and the state folder that replaces them.
pub(super) struct OldDefaults {
    pub(super) defaults: Defaults,
    pub(super) database: PathBuf,
    pub(super) folder: PathBuf,
    /// The note that says where the folder went. It has a different path, so that a script that copies the old folder
    /// fails instead of copying the note.
    pub(super) folder_note: PathBuf,
    pub(super) new_folder: PathBuf,
}

impl OldDefaults {
    pub(super) fn new(defaults: &Defaults, new_folder: &Path) -> Self {
        Self {
            defaults: defaults.clone(),
            database: defaults.config.with_file_name(DATABASE_FILE),
            folder: defaults.config.with_extension("state"),
            folder_note: defaults.config.with_extension("state.moved"),
            new_folder: new_folder.into(),
        }
    }

    pub(super) fn new_database(&self) -> PathBuf {
        self.new_folder.join(DATABASE_FILE)
    }

    /// The path of the database's copy until a note has replaced the original.
    pub(super) fn staged_database(&self) -> PathBuf {
        self.new_database().with_added_extension("moving")
    }

    pub(super) fn note(&self, moved_to: &Path) -> String {
        MoveNote { config: self.defaults.config.clone(), moved_to: moved_to.into() }.to_string()
    }

    /// The names of Preheat's files in the old folder. Any other files there belong to the operator, and are not moved.
    pub(super) fn credentials(&self) -> Vec<&'static str> {
        let is_to_move = self.defaults.for_folder && !is_same_file(&self.folder, &self.new_folder);
        STATE_FILES.into_iter().filter(|name| is_to_move && self.folder.join(name).exists()).collect()
    }

    pub(super) fn unmoved_folder(&self) -> Option<PathBuf> {
        (!self.credentials().is_empty() && !self.folder_note.exists()).then(|| self.folder.clone())
    }

    /// The old database, if it is this config's and must be moved.
    pub(super) async fn unmoved_database(&self) -> Result<Option<PathBuf>> {
        let (old, new) = (&self.database, &self.new_database());
        if !self.defaults.for_database || !old.is_file() || is_same_file(old, new) || MoveNote::read(old).is_some() {
            return Ok(None);
        }
        // A new config must not take the database of another config that was in the folder first.
        let has_run = self.folder.is_dir() || self.new_folder_has_credentials();
        if (new.exists() || !has_run) && self.is_used_by_another_config() || !is_preheat_database(old).await? {
            return Ok(None);
        }
        ensure!(!is_preheat_database(new).await?, conflict(old, new));
        Ok(Some(old.clone()))
    }

    /// The staged copy of the database, if a move was interrupted after the original had been replaced.
    pub(super) fn unfinished_database(&self) -> Option<PathBuf> {
        let is_gone = self.defaults.for_database && MoveNote::read(&self.database).is_some();
        Some(self.staged_database()).filter(|staged| is_gone && staged.exists())
    }

    fn new_folder_has_credentials(&self) -> bool {
        STATE_FILES.iter().chain(&[MOVED_FROM_FILE]).any(|name| self.new_folder.join(name).exists())
    }

    /// Whether another config in the same folder names the old database, or has run with the old defaults.
    fn is_used_by_another_config(&self) -> bool {
        let Some(folder) = self.database.parent() else { return false };
        let named_database = |config: &Path| {
            let table: toml::Table = std::fs::read_to_string(config).ok()?.parse().ok()?;
            Database::parse(table.get("database")?.as_str()?, folder).ok()
        };
        let uses_it = |other: PathBuf| match named_database(&other) {
            Some(database) => database.path().is_some_and(|path| is_same_file(path, &self.database)),
            None => other.with_extension("state").is_dir(),
        };
        let files = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        let is_other_config = |path: &PathBuf| {
            path.extension().is_some_and(|extension| extension == "toml") && *path != self.defaults.config
        };
        files.filter(is_other_config).any(uses_it)
    }

    /// Fails if this config's state was moved to somewhere other than where this run looks for it. That happens under a
    /// different user or `XDG_STATE_HOME`, and starting with empty state would hide the problem.
    pub(super) fn check_notes(&self) -> Result<()> {
        self.check_database_note()?;
        if self.defaults.for_folder && !self.new_folder_has_credentials() {
            self.check_note(&self.folder_note)?;
        }
        Ok(())
    }

    pub(super) fn check_database_note(&self) -> Result<()> {
        if self.defaults.for_database && !self.new_database().exists() {
            self.check_note(&self.database)
        } else {
            Ok(())
        }
    }

    fn check_note(&self, path: &Path) -> Result<()> {
        let Some(MoveNote { config, moved_to }) = MoveNote::read(path) else { return Ok(()) };
        let (shown, here) = (moved_to.display(), self.new_folder.display());
        if config != self.defaults.config && config.exists() {
            tracing::warn!("{shown} belongs to {}, so this config starts with empty state in {here}", config.display());
            return Ok(());
        }
        bail!(
            "this config's state was moved to {shown}, and is not in {here}; set `state_folder` to the folder that \
            holds it, or delete the note {} to start with empty state",
            path.display()
        )
    }

    /// Points the notes at the state folder's new location, after the folder has followed a moved config.
    pub(super) fn update_notes(&self) {
        for (path, moved_to) in [(&self.database, self.new_database()), (&self.folder_note, self.new_folder.clone())] {
            if MoveNote::read(path).is_some_and(|note| note.config.file_name() == self.defaults.config.file_name()) {
                let _ = write_atomically(path, self.note(&moved_to).as_bytes());
            }
        }
    }
}

pub(super) fn conflict(old: &Path, new: &Path) -> String {
    format!(
        "cannot move {} to {}, which holds other data; nothing has been moved, so remove the one that you do not want",
        old.display(),
        new.display()
    )
}

/// Whether the file is a Preheat database. An unreadable file is an error, because it may hold Preheat's data and must
/// not be left behind silently.
async fn is_preheat_database(path: &Path) -> Result<bool> {
    match Store::read_only(Database::Sqlite(path.into()))?.open().await {
        Ok(()) | Err(Error::Older { .. }) => Ok(true),
        Err(Error::Empty | Error::Foreign) => Ok(false),
        Err(error) => Err(error).with_context(|| format!("cannot use {}", path.display())),
    }
}

fn is_same_file(one: &Path, other: &Path) -> bool {
    one.canonicalize().is_ok_and(|one| other.canonicalize().is_ok_and(|other| one == other))
}

/// Rejects a configured database path if the database has been moved, or if a 0.1.0 gateway is still using it. Such a
/// gateway marks its database with an abstract socket, and would fail on data that a later release stores.
pub(super) fn check_named_database(path: &Path) -> Result<()> {
    if let Some(MoveNote { moved_to, .. }) = MoveNote::read(path) {
        bail!("{} has been moved to {}; set `database` to that path", path.display(), moved_to.display());
    }
    let mut name = DefaultHasher::new();
    (path.parent().and_then(|folder| folder.canonicalize().ok()), path.file_name()).hash(&mut name);
    let mark = SocketAddr::from_abstract_name(format!("preheat/database/{:x}", name.finish()))?;
    let is_used = UnixDatagram::unbound()?.connect_addr(&mark).is_ok();
    ensure!(!is_used, "another gateway, of release 0.1.0, is using {}; stop it first", path.display());
    Ok(())
}
