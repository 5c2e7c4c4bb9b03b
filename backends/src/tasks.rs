//! A backend that runs one task for each instance.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration as StdDuration;

use parking_lot::Mutex;
use preheat_core::{Duration, Exit, InstanceId, Settings};
use tokio_util::sync::CancellationToken;

use crate::{Backend, Observer, Resize, Survivor};

/// What an instance's task needs to know about the instance.
pub(crate) struct InstanceContext {
    pub(crate) id: InstanceId,
    /// The survivor's name, if the instance was already running.
    pub(crate) survivor: Option<String>,
    pub(crate) stop: CancellationToken,
    pub(crate) observer: Arc<dyn Observer>,
    stop_timeout: Arc<Mutex<Duration>>,
}

impl InstanceContext {
    /// Returns the current stop timeout, which a reload may have changed after the instance started.
    pub(crate) fn stop_timeout(&self) -> StdDuration {
        (*self.stop_timeout.lock()).into()
    }
}

pub(crate) trait Runner: Send + Sync + 'static {
    /// Starts an instance, reports it ready, and returns once it has ended.
    fn run(&self, instance: &InstanceContext) -> impl Future<Output = anyhow::Result<Exit>> + Send;

    fn survivors(&self, _with_frozen: bool) -> Vec<Survivor> {
        Vec::new()
    }

    fn superseded(&self) {}

    fn outlives_gateway(&self) -> bool {
        false
    }
}

pub(crate) struct Tasks<R> {
    version: u64,
    stop_timeout: Arc<Mutex<Duration>>,
    runner: Arc<R>,
    stops: Arc<Mutex<HashMap<InstanceId, CancellationToken>>>,
}

impl<R: Runner> Tasks<R> {
    pub(crate) fn backend(runner: R, version: u64) -> Arc<dyn Backend> {
        let stop_timeout = Arc::new(Settings::default().stop_timeout.into());
        Arc::new(Self { version, stop_timeout, runner: Arc::new(runner), stops: Arc::default() })
    }

    fn begin(&self, id: InstanceId, survivor: Option<String>, observer: Arc<dyn Observer>) {
        let stop = self.stops.lock().entry(id).or_default().clone();
        let instance = InstanceContext { id, survivor, stop, observer, stop_timeout: self.stop_timeout.clone() };
        let (runner, stops) = (self.runner.clone(), self.stops.clone());
        tokio::spawn(async move {
            let ended = runner.run(&instance).await;
            stops.lock().remove(&id);
            instance.observer.gone(id, ended.unwrap_or_else(|error| Exit::Other(format!("{error:#}"))));
        });
    }
}

impl<R: Runner> Backend for Tasks<R> {
    fn resize(&self, resize: Resize, observer: Arc<dyn Observer>) {
        *self.stop_timeout.lock() = resize.stop_timeout;
        resize.start.into_iter().for_each(|id| self.begin(id, None, observer.clone()));
        let stops = self.stops.lock();
        resize.victims.iter().filter_map(|id| stops.get(id)).for_each(CancellationToken::cancel);
    }

    fn version(&self) -> u64 {
        self.version
    }

    fn survivors(&self, parks: bool) -> Vec<Survivor> {
        self.runner.survivors(parks)
    }

    fn started_by_others(&self) -> Vec<Survivor> {
        self.runner.survivors(false)
    }

    fn superseded(&self) {
        self.runner.superseded();
    }

    fn adopt(&self, id: InstanceId, survivor: Survivor, observer: Arc<dyn Observer>) {
        self.begin(id, Some(survivor.name), observer);
    }

    fn outlives_gateway(&self) -> bool {
        self.runner.outlives_gateway()
    }
}
