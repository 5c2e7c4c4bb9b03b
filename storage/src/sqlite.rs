//! SQLite support: opening its files, setting their permissions, and noticing when they are deleted.

use std::fs::{self, File, Permissions};
use std::io::ErrorKind;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use sqlx::{AnyConnection, Connection, Executor};
use url::Url;

use crate::{Database, Error, Result, Store};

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

/// A database whose data is all in its main file, and that no other program can open until the lock is released.
pub struct LockedFile {
    connection: AnyConnection,
    /// Closing any descriptor of the file would release SQLite's lock, so this one stays open while the lock is held.
    file: File,
}

impl LockedFile {
    /// Locks the database. Fails with [`Error::InUse`] if other programs have not closed it within a few seconds.
    pub async fn lock(path: &Path) -> Result<Self> {
        let file = File::open(path).map_err(Error::File)?;
        let mut connection = Store::existing(Database::Sqlite(path.into()))?.connect().await?;
        let locking = async {
            connection.execute("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; COMMIT").await?;
            let checkpoint = sqlx::query_scalar::<_, i64>("PRAGMA wal_checkpoint(TRUNCATE)");
            Ok::<_, Error>(checkpoint.fetch_one(&mut connection).await?)
        };
        match locking.await {
            Ok(0) => Ok(Self { connection, file }),
            Err(error) if !error.is_busy() => Err(error),
            _ => Err(Error::InUse),
        }
    }

    /// Returns the open file to copy the database from.
    pub fn file(&self) -> &File {
        &self.file
    }

    /// Lets other programs open the database again.
    pub async fn release(self) {
        let _ = self.connection.close().await;
    }
}
