//! Starts, watches and stops instances. A backend does as it is told and reports what happened.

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

use preheat_core::{Duration, Exit, InstanceId, Reason};

pub use docker::{Container, DockerOptions, Gpus, Image, ImageName, Inventory, Login};
pub use kubernetes::{Kubernetes, Pod, Target, Workload, wake_all};
pub use probe::{is_alive, until_accepting};
pub use process::{KEEPER_NAME, Program, run_keeper};
pub use remote::remote;
pub use runtime::{Backends, Runtime};
pub use secret::Secret;

/// Runs the instances of one version of one function.
pub trait Backend: Send + Sync {
    /// Begins a change and returns at once. It is called under the function's lock, so it must not
    /// block, and must not call the observer before it has returned.
    fn resize(&self, resize: Resize, observer: Arc<dyn Observer>);

    /// Backends of one version run the same thing.
    fn version(&self) -> u64;

    /// Claims the instances that were running before the gateway. Each must then be adopted.
    fn survivors(&self) -> Vec<Survivor> {
        Vec::new()
    }

    /// Claims the instances that someone else has started since. Each must then be adopted.
    fn started_by_others(&self) -> Vec<Survivor> {
        Vec::new()
    }

    /// A newer version has replaced this one. If this one is started again, that is a rollback.
    fn superseded(&self) {}

    /// Watches a survivor as if it had just been started. It is called like [`resize`](Self::resize).
    fn adopt(&self, _id: InstanceId, _survivor: Survivor, _observer: Arc<dyn Observer>) {}

    /// Its pool has begun, with its survivors adopted. It is called like [`resize`](Self::resize).
    fn attach(&self, _drain_timeout: Duration, _observer: Arc<dyn Observer>) {}

    /// Its pool is closing. A backend whose instances are not its own leaves them as they are from here on.
    fn let_go(&self) {}

    /// Whether the platform replaces instances by itself. A new backend then needs a new pool, for the same instances.
    fn rolls_out_itself(&self) -> bool {
        false
    }

    /// Whether its instances are left running when the gateway stops.
    fn outlives_gateway(&self) -> bool {
        false
    }
}

/// An instance that was found running.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Survivor {
    /// What the backend knows it by.
    pub name: String,
    /// Whether it runs the backend's version.
    pub is_current: bool,
}

/// A change in the size of a pool.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Resize {
    /// Names for the new instances.
    pub start: Vec<InstanceId>,
    /// The instances that should go. They have no calls, unless those have had their time.
    pub victims: Vec<InstanceId>,
    /// What set the pool's target.
    pub reason: Reason,
    /// How long a victim may take to exit before it is killed.
    pub stop_timeout: Duration,
}

/// Hears what becomes of instances.
pub trait Observer: Send + Sync {
    /// The instance takes calls at this address.
    fn ready(self: Arc<Self>, instance: InstanceId, address: SocketAddr);

    /// The instance printed this line. It has no control characters, and its secrets are masked.
    fn printed(&self, instance: InstanceId, line: String);

    /// The platform is taking the instance away. It is stopped once its calls have ended, and its successor adopted.
    fn replace(self: Arc<Self>, instance: InstanceId);

    /// The instance has ended, asked or not. Every instance that was started is reported gone once.
    fn gone(self: Arc<Self>, instance: InstanceId, exit: Exit);
}
