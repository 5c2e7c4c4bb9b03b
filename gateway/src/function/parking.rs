//! Parks and resumes an instance: through its backend, or with the server's own sleep and wake requests.
//!
//! The pool sets the deadlines. When one passes it stops the instance, which cancels the work here.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use preheat_backends::{Handle, responds};
use preheat_core::{Footprint, InstanceId, SleepRequests};

use super::{Function, Inner, readiness};
use crate::config::RequestPath;
use crate::instance::Instance;

impl Function {
    /// Begins to park an instance, and tells the pool the result.
    pub(super) fn park(self: &Arc<Self>, state: &Inner, id: InstanceId) {
        let (function, handle) = (self.clone(), state.handles.get(&id).cloned());
        let (Some(instance), requests) =
            (state.instances.get(&id).cloned(), state.pool.settings().park.requests().cloned())
        else {
            return;
        };
        tokio::spawn(instance.retired.clone().run_until_cancelled_owned(async move {
            match park(&instance, handle, requests).await {
                Ok(footprint) => {
                    let sizes =
                        footprint.map(|sizes| format!(", and holds {} of {} MB", sizes.parked_mb, sizes.running_mb));
                    tracing::info!("{}#{id} is parked{}", function.name, sizes.unwrap_or_default());
                    function.update(|state, now| state.pool.instance_parked(now, id, footprint));
                }
                Err(error) => function.parking_failed(id, "parked", &error),
            }
        }));
    }

    /// Begins to resume an instance, and tells the pool the result.
    pub(super) fn resume(self: &Arc<Self>, state: &mut Inner, id: InstanceId) {
        state.counts.resumes += 1;
        let (function, handle) = (self.clone(), state.handles.get(&id).cloned());
        let Some(instance) = state.instances.get(&id).cloned() else { return };
        tokio::spawn(instance.retired.clone().run_until_cancelled_owned(async move {
            match resume(&function, &instance, handle).await {
                Ok(()) => {
                    function.update(|state, now| state.pool.instance_ready(now, id));
                    tracing::info!("{}#{id} has resumed", function.name);
                }
                Err(error) => function.parking_failed(id, "resumed", &error),
            }
        }));
    }

    fn parking_failed(self: &Arc<Self>, id: InstanceId, verb: &str, error: &anyhow::Error) {
        tracing::warn!("{}#{id} cannot be {verb}, so it is stopped: {error:#}", self.name);
        self.update(|state, now| state.pool.parking_failed(now, id, &format!("{error:#}")));
    }
}

/// Returns what the instance held before and after, unless that cannot be measured.
async fn park(
    instance: &Instance,
    handle: Option<Arc<dyn Handle>>,
    requests: Option<SleepRequests>,
) -> Result<Option<Footprint>> {
    let handle = handle.context("its platform cannot park")?;
    // A GPU's memory is not in the measurements, so they would show a saving that is not there.
    let running_mb = if handle.uses_gpu().await { None } else { handle.memory_mb().await };
    // A server's keep-alive ends as soon as it runs again, which would fail a call that took an old connection.
    instance.close_connections();
    std::mem::replace(&mut *instance.serving.lock(), instance.retired.child_token()).cancel();
    if let Some(SleepRequests { sleep, wake }) = requests {
        *instance.wake_path.lock() = Some(wake);
        post(instance, sleep).await?;
    } else {
        handle.freeze().await?;
    }
    Ok(running_mb.zip(handle.memory_mb().await).map(|(running_mb, parked_mb)| Footprint { running_mb, parked_mb }))
}

async fn resume(function: &Function, instance: &Instance, handle: Option<Arc<dyn Handle>>) -> Result<()> {
    handle.context("its platform cannot park")?.thaw().await?;
    let wake_path = instance.wake_path.lock().take();
    match wake_path {
        Some(path) => post(instance, path).await?,
        // A call cannot be taken back once it has been sent, so the server must first show that it runs.
        None if instance.address.port() == 0 => {}
        None => ensure!(responds(instance.address).await, "it no longer accepts connections"),
    }
    readiness::until_ready(function, instance).await;
    Ok(())
}

async fn post(instance: &Instance, path: String) -> Result<()> {
    let target = RequestPath::try_from(path.clone()).map_err(anyhow::Error::msg)?;
    let status = readiness::probe(instance, &target, Some(("application/json", ""))).await;
    let status = status.with_context(|| format!("POST {path} got no answer"))?;
    ensure!(status.is_success(), "POST {path} was answered with {status}");
    Ok(())
}
