//! Measures a function's instances, and connects its pool to the memory limit.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use preheat_core::{InstanceId, MemoryOrder, MemoryUse};
use tokio::sync::Notify;
use tokio::time::timeout;

use super::Function;

const MEASURING_TIMEOUT: Duration = Duration::from_secs(5);

/// Wakes the task that shares out the memory.
#[derive(Default)]
pub(crate) struct MemorySignal {
    pub(crate) changed: Notify,
    /// Set while some pool is waiting for memory. Any event in any pool may then free some.
    pub(crate) is_contended: AtomicBool,
}

impl Function {
    /// Measures every instance that is not parked.
    pub(crate) async fn measure(self: &Arc<Self>) {
        let ids = Vec::from_iter(self.state.lock().handles.keys().copied());
        for id in ids {
            self.measure_instance(id).await;
        }
    }

    pub(super) async fn measure_instance(self: &Arc<Self>, id: InstanceId) {
        let handle = Some(self.state.lock())
            .filter(|state| !state.pool.is_parked(id))
            .and_then(|state| state.handles.get(&id).cloned());
        // A limit for an instance with a GPU is that of the GPU's memory, which its RAM must not count against.
        if let Some(handle) = handle
            && !(self.limited_device().is_some() && handle.uses_gpu().await)
            && let Ok(Some(memory_mb)) = timeout(MEASURING_TIMEOUT, handle.memory_mb()).await
        {
            self.update(|state, now| state.pool.instance_measured(now, id, memory_mb));
        }
    }

    /// The name of the memory limit that the function is under, if it is under one.
    pub(crate) fn limited_device(&self) -> Option<String> {
        let state = self.state.lock();
        let settings = state.pool.settings();
        settings.memory_limit_mb.map(|_| settings.device.clone().unwrap_or_default())
    }

    pub(crate) fn memory_use(&self) -> MemoryUse {
        self.state.lock().pool.memory_use(self.context.clock.now())
    }

    pub(crate) fn obey(self: &Arc<Self>, order: MemoryOrder) -> bool {
        let is_done = self.update(|state, now| state.pool.obey(now, order));
        if let (true, MemoryOrder::Evict { instance, .. }) = (is_done, order) {
            tracing::info!("{}#{instance} is making room under the memory limit", self.name);
        }
        is_done
    }
}
