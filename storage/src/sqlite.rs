//! SQLite support: opening its files, setting their permissions, and noticing when they are deleted.

use std::fs::{self, File, Permissions};
use std::io::ErrorKind;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use url::Url;

use crate::{Error, Result};

/// Temporary data stays in memory, because a container may have no writable folder for a large sort to spill into.
/// Deleted rows are overwritten with zeros.
pub(crate) const PRAGMAS: &str = "PRAGMA temp_store = MEMORY; PRAGMA secure_delete = ON";
/// The suffixes of the files that SQLite keeps beside a database.
pub const JOURNAL_SUFFIXES: [&str; 3] = ["-wal", "-shm", "-journal"];

pub(crate) fn url(path: &Path) -> String {
    let escaped = Url::from_file_path(path).map_or_else(|()| path.display().to_string(), |url| url.path().into());
    format!("sqlite://{escaped}")
}

/// Returns a URL for reading that creates no files. A plain read-only connection would leave `-wal` and `-shm` files
/// behind, owned by its user. If there is no journal, nobody has the database open and all its data is in one file, so
/// that file is opened as immutable.
pub(crate) fn read_only_url(path: &Path) -> String {
    let has_journal = ["-wal", "-journal"].iter().any(|suffix| beside(path, suffix).exists());
    format!("{}?mode=ro&immutable={}", url(path), !has_journal)
}

/// Returns the database's path with this suffix added. Like SQLite, it follows a symbolic link first.
pub(crate) fn beside(database: &Path, suffix: &str) -> PathBuf {
    let mut path = database.canonicalize().unwrap_or_else(|_| database.into()).into_os_string();
    path.push(suffix);
    path.into()
}

/// Creates the file with mode 0600, where SQLite would use 0644. SQLite gives its journals the database's mode.
pub(crate) fn create_private(path: &Path) -> Result<()> {
    // Closing a file releases all of this process's locks on it, so an existing file must not be opened.
    if !path.exists() {
        File::options().write(true).create(true).truncate(false).mode(0o600).open(path).map_err(Error::File)?;
    }
    Ok(())
}

/// Sets mode 0600 on the database and its journals if other users have access. Access that the operator has given only
/// to a group is kept, unless `even_from_group` is set.
pub(crate) fn make_private(path: &Path, even_from_group: bool) {
    let unwanted = if even_from_group { 0o077 } else { 0o007 };
    for file in [""].iter().chain(&JOURNAL_SUFFIXES).map(|suffix| beside(path, suffix)) {
        if file.metadata().is_ok_and(|metadata| metadata.is_file() && metadata.mode() & unwanted != 0)
            && let Err(error) = fs::set_permissions(&file, Permissions::from_mode(0o600))
        {
            tracing::warn!("other users can read {}, and its mode cannot be changed: {error}", file.display());
        }
    }
}

/// A file's device and inode. SQLite goes on writing to a file that has been deleted, and reports no error.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct FileId(u64, u64);

impl FileId {
    pub(crate) fn of(path: &Path) -> Option<Self> {
        path.metadata().ok().map(|metadata| Self(metadata.dev(), metadata.ino()))
    }

    pub(crate) fn check_is_at(self, path: &Path) -> Result<()> {
        match path.metadata() {
            Ok(found) if Self(found.dev(), found.ino()) != self => Err(Error::Replaced),
            Err(error) if error.kind() == ErrorKind::NotFound => Err(Error::Deleted),
            _ => Ok(()),
        }
    }
}
