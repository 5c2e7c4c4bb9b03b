//! A backend made of one task for each instance.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use preheat_core::{Exit, InstanceId};
use tokio_util::sync::CancellationToken;

use crate::{Backend, Observer, Resize, Survivor};

/// One instance, as its task sees it.
pub(crate) struct Life {
    pub(crate) id: InstanceId,
    /// Set if it runs already.
    pub(crate) survivor: Option<String>,
    pub(crate) stop: CancellationToken,
    pub(crate) observer: Arc<dyn Observer>,
}

pub(crate) trait Runner: Send + Sync + 'static {
    /// Starts an instance, reports it ready, and returns once it has ended.
    fn run(&self, life: &Life) -> impl Future<Output = anyhow::Result<Exit>> + Send;

    fn survivors(&self) -> Vec<Survivor> {
        Vec::new()
    }

    fn outlives_gateway(&self) -> bool {
        false
    }
}

pub(crate) struct Tasks<R> {
    version: u64,
    shared: Arc<Shared<R>>,
}

struct Shared<R> {
    runner: R,
    stops: Mutex<HashMap<InstanceId, CancellationToken>>,
}

impl<R: Runner> Tasks<R> {
    pub(crate) fn backend(runner: R, version: u64) -> Arc<dyn Backend> {
        Arc::new(Self { version, shared: Arc::new(Shared { runner, stops: Mutex::default() }) })
    }

    fn begin(&self, id: InstanceId, survivor: Option<String>, observer: Arc<dyn Observer>) {
        let stop = self.shared.stops.lock().entry(id).or_default().clone();
        let (shared, life) = (self.shared.clone(), Life { id, survivor, stop, observer });
        tokio::spawn(async move {
            let ended = shared.runner.run(&life).await;
            shared.stops.lock().remove(&id);
            life.observer.gone(id, ended.unwrap_or_else(|error| Exit::Other(format!("{error:#}"))));
        });
    }
}

impl<R: Runner> Backend for Tasks<R> {
    fn resize(&self, resize: Resize, observer: Arc<dyn Observer>) {
        resize.start.into_iter().for_each(|id| self.begin(id, None, observer.clone()));
        let stops = self.shared.stops.lock();
        resize.victims.iter().filter_map(|id| stops.get(id)).for_each(CancellationToken::cancel);
    }

    fn version(&self) -> u64 {
        self.version
    }

    fn survivors(&self) -> Vec<Survivor> {
        self.shared.runner.survivors()
    }

    fn adopt(&self, id: InstanceId, survivor: Survivor, observer: Arc<dyn Observer>) {
        self.begin(id, Some(survivor.name), observer);
    }

    fn outlives_gateway(&self) -> bool {
        self.shared.runner.outlives_gateway()
    }
}
