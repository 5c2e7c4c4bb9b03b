//! Starts, watches and stops instances. A backend does as it is told and reports what happened.

mod probe;
mod process;

use std::net::SocketAddr;
use std::sync::Arc;

use preheat_core::{Exit, InstanceId};

pub use probe::until_accepting;
pub use process::{KEEPER_NAME, ProcessBackend, Program, run_keeper};

/// Runs the instances of one function.
pub trait Backend: Send + Sync {
    /// Begins a change and returns at once. It is called under the function's lock, so it must not
    /// block, and must not call the observer before it has returned.
    fn resize(&self, resize: Resize, observer: Arc<dyn Observer>);
}

/// A change in the size of a pool.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Resize {
    /// Instances that should be starting or ready afterwards, for a platform that only takes a count.
    pub count: u32,
    /// Names for the new instances.
    pub start: Vec<InstanceId>,
    /// The instances that should go. If others go in their place, those are reported gone like any crash.
    pub victims: Vec<InstanceId>,
}

/// Hears what becomes of instances.
pub trait Observer: Send + Sync {
    /// The instance takes calls at this address.
    fn ready(self: Arc<Self>, instance: InstanceId, address: SocketAddr);

    /// The instance has ended, asked or not. Every instance that was started is reported gone once.
    fn gone(self: Arc<Self>, instance: InstanceId, exit: Exit);
}
