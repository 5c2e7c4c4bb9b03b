//! Decides when to reload the config file.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::timeout;

use crate::config;

const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// A file that has not changed for this long is assumed to be completely written.
const SETTLING_TIME: Duration = Duration::from_millis(200);

pub(crate) struct Reloads {
    hangups: Signal,
    path: PathBuf,
    target: Option<PathBuf>,
    /// Whether an empty file is accepted. A config that is set only through environment variables starts out empty.
    may_be_empty: bool,
}

impl Reloads {
    pub(crate) fn new(path: &Path) -> Result<Self> {
        let (hangups, may_be_empty) = (signal(SignalKind::hangup())?, config::is_empty(path));
        Ok(Self { hangups, path: path.into(), target: path.canonicalize().ok(), may_be_empty })
    }

    /// Waits for the next valid config. The file is read on SIGHUP, and when its path is a symbolic link whose target
    /// changes, which is how Kubernetes updates a file. A plain write does not trigger a reload, because the file may
    /// be half edited.
    pub(crate) async fn next<T: Send + 'static>(&mut self, read: fn(&Path) -> Result<T>) -> T {
        loop {
            let got_sighup = timeout(POLL_INTERVAL, self.hangups.recv()).await.is_ok();
            let target = self.path.canonicalize().ok();
            if !got_sighup && (target.is_none() || target == self.target) {
                continue;
            }
            self.target = target;
            let (path, may_be_empty) = (self.path.clone(), self.may_be_empty);
            let reading = tokio::task::spawn_blocking(move || read_when_saved(&path, may_be_empty, read));
            match reading.await.map_err(Into::into).flatten() {
                Ok(config) => {
                    self.may_be_empty &= config::is_empty(&self.path);
                    return config;
                }
                Err(error) => tracing::error!("the config was not reloaded: {error:#}"),
            }
        }
    }
}

/// Reads the file once it has stopped changing. An editor or a script truncates the file and then writes it, and a
/// partly written file may be a valid config that lacks some functions.
fn read_when_saved<T>(path: &Path, may_be_empty: bool, read: fn(&Path) -> Result<T>) -> Result<T> {
    let stamp = || path.metadata().ok().map(|file| (file.len(), file.modified().ok()));
    loop {
        let before = stamp();
        let (is_empty, config) = (config::is_empty(path), read(path));
        std::thread::sleep(SETTLING_TIME);
        if stamp() == before || !path.is_file() {
            ensure!(may_be_empty || !is_empty, "{} is empty, perhaps because it is still being saved", path.display());
            return config;
        }
    }
}
