//! Pauses, unpauses and measures one container.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::Result;
use bollard::Docker;
use bollard::models::ContainerInspectResponse;
use bollard::query_parameters::StatsOptions;
use futures_util::future::{BoxFuture, ready};
use futures_util::{FutureExt, StreamExt};
use tokio::task::spawn_blocking;

use super::engine::readable_error;
use super::podman::accept_podman_states;
use crate::{Handle, is_gpu_device};

pub(super) struct ContainerHandle {
    docker: Docker,
    id: String,
    pid: Option<i32>,
    uses_gpu: bool,
    /// Whether the container is paused on purpose. Any other long pause ends the instance.
    pub(super) is_parked: AtomicBool,
}

impl ContainerHandle {
    pub(super) fn new(docker: Docker, id: &str, container: &ContainerInspectResponse, is_parked: bool) -> Self {
        let uses_gpu = container.host_config.as_ref().is_some_and(|config| {
            let mut paths = config.devices.iter().flatten().filter_map(|device| device.path_on_host.as_deref());
            config.device_requests.iter().flatten().next().is_some()
                || config.runtime.as_deref() == Some("nvidia")
                || paths.any(is_gpu_device)
        });
        let pid = container.state.as_ref().and_then(|state| state.pid?.try_into().ok());
        Self { docker, id: id.to_owned(), pid, uses_gpu, is_parked: is_parked.into() }
    }
}

impl Handle for ContainerHandle {
    fn freeze(&self) -> BoxFuture<'_, Result<()>> {
        Box::pin(async {
            self.is_parked.store(true, Relaxed);
            self.docker.pause_container(&self.id).await.map_err(readable_error)?;
            let (pid, id) = (self.pid, self.id.clone());
            spawn_blocking(move || reclaim(pid?, &id)).await?;
            Ok(())
        })
    }

    fn thaw(&self) -> BoxFuture<'_, Result<()>> {
        Box::pin(async {
            if self.is_parked.load(Relaxed)
                && let Err(error) = self.docker.unpause_container(&self.id).await
            {
                // Someone else may have unpaused it.
                let container = accept_podman_states(self.docker.inspect_container(&self.id, None).await);
                if container.map_or(true, |container| is_paused(&container)) {
                    return Err(readable_error(error));
                }
            }
            self.is_parked.store(false, Relaxed);
            Ok(())
        })
    }

    /// This counts what the container's processes have mapped, and not the rest of its page cache.
    fn memory_mb(&self) -> BoxFuture<'_, Option<u32>> {
        Box::pin(async {
            let mut samples = self.docker.stats(&self.id, Some(StatsOptions { stream: false, one_shot: true }));
            let stats = samples.next().await?.ok()?.memory_stats?.stats?;
            // The first two names are those of cgroup v2, and the others those of v1.
            let parts = ["anon", "file_mapped", "total_rss", "total_mapped_file"]
                .into_iter()
                .filter_map(|name| stats.get(name));
            parts.copied().reduce(|sum, bytes| sum + bytes).map(|bytes| bytes.div_ceil(1 << 20) as u32)
        })
    }

    fn uses_gpu(&self) -> BoxFuture<'_, bool> {
        ready(self.uses_gpu).boxed()
    }
}

pub(super) fn is_paused(container: &ContainerInspectResponse) -> bool {
    container.state.as_ref().is_some_and(|state| state.paused == Some(true))
}

/// When the container was last started, in RFC 3339 format.
pub(super) fn started_at(container: &ContainerInspectResponse) -> Option<String> {
    container.state.as_ref()?.started_at.clone()
}

/// Asks the kernel to reclaim a container's pages. That works only if the engine is on this machine and this user may
/// write to the container's cgroup. Otherwise the container is only paused, and measuring it shows that.
fn reclaim(pid: i32, container_id: &str) -> Option<()> {
    let cgroups = procfs::process::Process::new(pid).ok()?.cgroups().ok()?;
    // If the engine is elsewhere, the same process id belongs to something else here.
    for cgroup in cgroups.0.iter().filter(|cgroup| cgroup.pathname.contains(container_id)) {
        let under = |root: &str| Path::new(root).join(cgroup.pathname.trim_start_matches('/'));
        if cgroup.controllers.iter().any(|controller| controller == "memory") {
            let _ = std::fs::write(under("/sys/fs/cgroup/memory").join("memory.force_empty"), "0");
        } else if let (0, Ok(bytes)) = (cgroup.hierarchy, std::fs::read(under("/sys/fs/cgroup").join("memory.current")))
        {
            let _ = std::fs::write(under("/sys/fs/cgroup").join("memory.reclaim"), bytes);
        }
    }
    Some(())
}
