//! Decides when to reload the config file.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use preheat_console::ReloadReply;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::mpsc;
use tokio::time::sleep;

use crate::config;

const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// A file that has not changed for this long is assumed to be completely written.
const SETTLING_TIME: Duration = Duration::from_millis(200);

pub(crate) struct Reloads {
    hangups: Signal,
    requests: (mpsc::Sender<ReloadReply>, mpsc::Receiver<ReloadReply>),
    path: PathBuf,
    target: Option<PathBuf>,
    /// Whether an empty file is accepted. A config that is set only through environment variables starts out empty.
    may_be_empty: bool,
}

impl Reloads {
    pub(crate) fn new(path: &Path) -> Result<Self> {
        let (hangups, may_be_empty) = (signal(SignalKind::hangup())?, config::is_empty(path));
        Ok(Self {
            hangups,
            requests: mpsc::channel(1),
            path: path.into(),
            target: path.canonicalize().ok(),
            may_be_empty,
        })
    }

    /// Returns the end of a channel on which the management API can ask for a reload.
    pub(crate) fn requester(&self) -> mpsc::Sender<ReloadReply> {
        self.requests.0.clone()
    }

    /// Waits until the file is to be reloaded, and reads it. That is on request, on SIGHUP, and when its path is a
    /// symbolic link whose target changes, which is how Kubernetes updates a file. A plain write does not trigger a
    /// reload, because the file may be half edited.
    pub(crate) async fn next<T: Send + 'static>(
        &mut self,
        read: fn(&Path) -> Result<T>,
    ) -> (Result<T>, Option<ReloadReply>) {
        let reply = loop {
            tokio::select! {
                reply = self.requests.1.recv() => break reply,
                _ = self.hangups.recv() => break None,
                () = sleep(POLL_INTERVAL) => {}
            }
            if self.path.canonicalize().is_ok_and(|target| Some(target) != self.target) {
                break None;
            }
        };
        self.target = self.path.canonicalize().ok();
        let (path, may_be_empty) = (self.path.clone(), self.may_be_empty);
        let reading = tokio::task::spawn_blocking(move || read_when_saved(&path, may_be_empty, read));
        let config = reading.await.map_err(Into::into).flatten();
        match &config {
            Ok(_) => self.may_be_empty &= config::is_empty(&self.path),
            Err(error) => tracing::error!("the config was not reloaded: {error:#}"),
        }
        (config, reply)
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
