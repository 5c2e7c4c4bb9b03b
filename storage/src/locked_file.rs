//! An SQLite file that no other program has open, so that it can be moved.

use std::fs::File;
use std::path::Path;

use sqlx::{AnyConnection, Connection, Executor};

use crate::{Database, Error, Result, Store};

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
        let mut connection = Store::read_write(Database::Sqlite(path.into()))?.connect().await?;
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
