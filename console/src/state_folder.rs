//! The state folder, which holds what must stay out of the database. Only the gateway's user may read it.

use std::fs::{self, DirBuilder, File};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

/// The files that a gateway or a sidecar keeps in its state folder.
pub const STATE_FILES: [&str; 7] =
    ["id", "secrets-key", "peer-key", "admin-password", "admin-password.hash", "console-token", "console-address"];
/// The state files that are rewritten at startup if they are out of date.
pub const DERIVED_FILES: [&str; 2] = ["admin-password.hash", "console-address"];
/// The file that holds the text that [`moved_from`] returns.
pub const MOVED_FROM_FILE: &str = "moved-from";

/// Returns the record of a state folder's move, which lets the gateway recognise the containers that it started before
/// the move.
pub fn moved_from(old: &Path, new: &Path) -> Result<String> {
    Ok(format!("{}\n{}\n", old.canonicalize()?.display(), new.canonicalize()?.display()))
}

pub(crate) struct StateFolder(PathBuf);

impl StateFolder {
    /// The folder itself is created on the first write.
    pub(crate) fn new(path: PathBuf) -> Self {
        Self(path)
    }

    /// Returns a name for this gateway that is stable across runs. The path distinguishes copies of a folder, and the
    /// random id distinguishes folders with the same path in different containers.
    pub(crate) fn identity(&self) -> Result<String> {
        let id = self.read_or_write("id", || format!("{:016x}", rand::random::<u64>()))?;
        let (path, record) = (self.0.canonicalize()?.display().to_string(), self.read(MOVED_FROM_FILE)?);
        let old_path = record.as_deref().and_then(|record| record.strip_suffix(&path)?.strip_suffix('\n'));
        Ok(format!("{id} {}", old_path.unwrap_or(&path)))
    }

    pub(crate) fn read_or_write(&self, name: &str, make: impl FnOnce() -> String) -> Result<String> {
        if let Some(text) = self.read(name)? {
            return Ok(text);
        }
        // If two programs start at once, the second must not replace a key that the first already uses.
        // Some network file systems cannot lock a folder, and a folder that cannot be created is reported by `write`.
        let folder = self.create().and_then(|()| File::open(&self.0));
        let _lock = folder.inspect(|folder| drop(folder.lock()));
        if let Some(text) = self.read(name)? {
            return Ok(text);
        }
        let text = make();
        self.write(name, &text).map(|()| text)
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    /// Reads a file, without the byte-order mark and line break that editors add. Returns `None` if it does not exist.
    pub(crate) fn read(&self, name: &str) -> Result<Option<String>> {
        match fs::read_to_string(self.path(name)) {
            Ok(text) => Ok(Some(text.trim_start_matches('\u{feff}').trim().to_owned())),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error).with_context(|| format!("cannot read {}", self.path(name).display())),
        }
    }

    fn create(&self) -> std::io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.0)
    }

    /// Writes a file atomically, and syncs it to disk before returning.
    pub(crate) fn write(&self, name: &str, text: &str) -> Result<()> {
        let write = || {
            self.create()?;
            let temporary = self.path(&format!(".{name}.{:x}", rand::random::<u64>()));
            let mut file = File::options().write(true).create_new(true).mode(0o600).open(&temporary)?;
            writeln!(file, "{text}")?;
            file.sync_all()?;
            fs::rename(temporary, self.path(name))?;
            File::open(&self.0)?.sync_all()
        };
        write().with_context(|| format!("cannot write {} (see `state_folder`)", self.path(name).display()))
    }
}
