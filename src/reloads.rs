//! When the config file is read again.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::timeout;

use crate::config;

const LOOK_INTERVAL: Duration = Duration::from_secs(1);
/// A file that has not changed for this long is taken to be saved whole.
const SETTLING_TIME: Duration = Duration::from_millis(200);

pub(crate) struct Reloads {
    hangups: Signal,
    path: PathBuf,
    target: Option<PathBuf>,
    /// A config that is only variables has an empty file from the start.
    may_be_empty: bool,
}

impl Reloads {
    pub(crate) fn new(path: &Path) -> Result<Self> {
        let (hangups, may_be_empty) = (signal(SignalKind::hangup())?, config::is_empty(path));
        Ok(Self { hangups, path: path.into(), target: path.canonicalize().ok(), may_be_empty })
    }

    /// The next config that is right. It is read on SIGHUP, and when the path is a link that leads to another file,
    /// which is how Kubernetes updates one. A file that is only written to may be half edited.
    pub(crate) async fn next<T: Send + 'static>(&mut self, read: fn(&Path) -> Result<T>) -> T {
        loop {
            let is_asked = timeout(LOOK_INTERVAL, self.hangups.recv()).await.is_ok();
            let target = self.path.canonicalize().ok();
            if !is_asked && (target.is_none() || target == self.target) {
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

/// An editor or a script empties the file and then writes it, and every part of it may be a valid config that
/// lacks some functions.
fn read_when_saved<T>(path: &Path, may_be_empty: bool, read: fn(&Path) -> Result<T>) -> Result<T> {
    let stamp = || path.metadata().ok().map(|file| (file.len(), file.modified().ok()));
    loop {
        let before = stamp();
        let (is_empty, config) = (config::is_empty(path), read(path));
        std::thread::sleep(SETTLING_TIME);
        if stamp() == before || !path.is_file() {
            ensure!(may_be_empty || !is_empty, "{} is empty, as a file is in the middle of a save", path.display());
            return config;
        }
    }
}
