//! Starts, parks, watches and stops instances. A backend makes no decisions: it carries out requests and reports the
//! results.

mod docker;
mod kubernetes;
mod output;
mod probe;
mod process;
mod remote;
mod runtime;
mod secret;
mod tasks;

use std::net::SocketAddr;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use preheat_core::{Duration, Exit, InstanceId, Reason};

pub use docker::{Container, DockerOptions, Gpus, Image, ImageName, Inventory, ListedContainer, Login};
pub use kubernetes::{Kubernetes, Pod, Target, Workload, wake_all};
pub use probe::{is_alive, responds, until_accepting};
pub use process::{KEEPER_NAME, Program, Reclaimable, run_keeper};
pub use remote::remote;
pub use runtime::{Backends, Runtime};
pub use secret::Secret;

/// Runs the instances of one version of one function.
pub trait Backend: Send + Sync {
    /// Begins a change and returns at once. It is called under the function's lock, so it must not
    /// block, and must not call the observer before it has returned.
    fn resize(&self, resize: Resize, observer: Arc<dyn Observer>);

    /// Identifies what the backend runs. Backends with the same version run the same thing.
    fn version(&self) -> u64;

    /// Claims the instances that were running before the gateway started. The caller must then adopt each of them.
    /// Paused containers are among them if the function `parks`.
    fn survivors(&self, _parks: bool) -> Vec<Survivor> {
        Vec::new()
    }

    /// Claims the instances that someone else started while the gateway was running. The caller must then adopt each of
    /// them.
    fn started_by_others(&self) -> Vec<Survivor> {
        Vec::new()
    }

    /// Tells the backend that a newer version has replaced it. Any later start of its instances is a rollback.
    fn superseded(&self) {}

    /// Watches a survivor as if it had just been started. The rules of [`resize`](Self::resize) apply.
    fn adopt(&self, _id: InstanceId, _survivor: Survivor, _observer: Arc<dyn Observer>) {}

    /// Tells the backend that its pool has started and has adopted the survivors. The rules of [`resize`](Self::resize)
    /// apply.
    fn attach(&self, _drain_timeout: Duration, _observer: Arc<dyn Observer>) {}

    /// Tells the backend that its pool is closing. A backend that does not own its instances leaves them as they are
    /// from then on.
    fn detach(&self) {}

    /// Whether the platform replaces instances by itself. A new backend then needs a new pool, for the same instances.
    fn rolls_out_itself(&self) -> bool {
        false
    }

    /// Whether the backend's instances are left running when the gateway stops.
    fn outlives_gateway(&self) -> bool {
        false
    }
}

/// Controls one running instance.
pub trait Handle: Send + Sync {
    /// Stops the instance from running any code, and reclaims as much of its memory as the machine allows.
    fn freeze(&self) -> BoxFuture<'_, anyhow::Result<()>>;

    /// Lets the instance run again. It does nothing to one that is not frozen.
    fn thaw(&self) -> BoxFuture<'_, anyhow::Result<()>>;

    /// The RAM that the instance holds, if that can be measured.
    fn memory_mb(&self) -> BoxFuture<'_, Option<u32>>;

    /// Whether the instance has a GPU, whose memory cannot be measured.
    fn uses_gpu(&self) -> BoxFuture<'_, bool>;
}

/// Whether a path is the device of NVIDIA's, AMD's or Intel's driver, or of a GPU under WSL.
fn is_gpu_device(path: &str) -> bool {
    ["/dev/nvidia", "/dev/kfd", "/dev/dri", "/dev/dxg"].iter().any(|device| path.starts_with(device))
}

/// An instance that was found running.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Survivor {
    /// The backend's name for the instance.
    pub name: String,
    /// Whether the instance runs the backend's version.
    pub is_current: bool,
}

/// A change in the size of a pool.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Resize {
    /// The ids of the instances to start.
    pub start: Vec<InstanceId>,
    /// The instances to stop. They have no calls in progress, unless the time allowed for draining has run out.
    pub victims: Vec<InstanceId>,
    /// The reason for the pool's target size.
    pub reason: Reason,
    /// How long a victim may take to exit before it is killed.
    pub stop_timeout: Duration,
}

/// What a function's instances are for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Purpose {
    /// Whether the gateway sends them calls. If not, they need no address that it can reach.
    pub takes_calls: bool,
    /// Whether another function depends on them. They may then speak any protocol.
    pub is_dependency: bool,
}

impl Purpose {
    /// Whether other programs use the instances directly, and not only through the gateway.
    fn serves_others(self) -> bool {
        self.is_dependency || !self.takes_calls
    }
}

/// Receives a backend's reports about its instances.
pub trait Observer: Send + Sync {
    /// Says what the instances are for. It takes the function's lock.
    fn purpose(&self) -> Purpose;

    /// Reports why the instance must not be stopped, or `None` once it may be again.
    fn kept(self: Arc<Self>, because: Option<String>);

    /// Reports that the instance runs, and can be measured and parked with this handle.
    fn launched(&self, instance: InstanceId, handle: Arc<dyn Handle>);

    /// Reports that a survivor is frozen, and will accept calls at this address once it has been thawed.
    fn found_frozen(self: Arc<Self>, instance: InstanceId, address: SocketAddr);

    /// Reports that the instance accepts calls at this address.
    fn ready(self: Arc<Self>, instance: InstanceId, address: SocketAddr);

    /// Reports a line that the instance printed. Control characters are escaped, and secrets are masked.
    fn printed(&self, instance: InstanceId, line: String);

    /// Reports that the platform is removing the instance. The pool stops it once its calls have ended, and adopts its
    /// successor.
    fn replace(self: Arc<Self>, instance: InstanceId);

    /// Reports that the instance has ended, on request or not. This is called once for every instance that was started.
    fn gone(self: Arc<Self>, instance: InstanceId, exit: Exit);
}
