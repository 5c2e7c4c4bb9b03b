//! When the config file is read again.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::timeout;

const LOOK_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) struct Reloads {
    hangups: Signal,
    path: PathBuf,
    target: Option<PathBuf>,
}

impl Reloads {
    pub(crate) fn new(path: &Path) -> Result<Self> {
        Ok(Self { hangups: signal(SignalKind::hangup())?, path: path.into(), target: path.canonicalize().ok() })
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
            let path = self.path.clone();
            match tokio::task::spawn_blocking(move || read(&path)).await.map_err(Into::into).flatten() {
                Ok(config) => return config,
                Err(error) => tracing::error!("the config was not reloaded: {error:#}"),
            }
        }
    }
}
