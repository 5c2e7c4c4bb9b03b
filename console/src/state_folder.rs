//! The folder of what must stay out of the database, and that only the gateway's user may read.

use std::fs::{self, DirBuilder, File};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::PathBuf;

use anyhow::{Context, Result};

pub(crate) struct StateFolder(PathBuf);

impl StateFolder {
    pub(crate) fn open(path: PathBuf) -> Result<Self> {
        let made = DirBuilder::new().recursive(true).mode(0o700).create(&path);
        made.with_context(|| format!("cannot make {}; set `state_folder` to one that can be written", path.display()))?;
        Ok(Self(path))
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    /// Without the byte-order mark and the line break that editors add.
    pub(crate) fn read(&self, name: &str) -> Result<Option<String>> {
        match fs::read_to_string(self.path(name)) {
            Ok(text) => Ok(Some(text.trim_start_matches('\u{feff}').trim().to_owned())),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error).with_context(|| format!("cannot read {}", self.path(name).display())),
        }
    }

    /// Whole or not at all, and on the disk when it returns.
    pub(crate) fn write(&self, name: &str, text: &str) -> Result<()> {
        let write = || {
            let draft = self.path(&format!(".{name}.{:x}", rand::random::<u64>()));
            let mut file = File::options().write(true).create_new(true).mode(0o600).open(&draft)?;
            writeln!(file, "{text}")?;
            file.sync_all()?;
            fs::rename(draft, self.path(name))?;
            File::open(&self.0)?.sync_all()
        };
        write().with_context(|| format!("cannot write {}", self.path(name).display()))
    }
}
