//! The states of an instance.
//!
//! Every question about a state is an exhaustive `match`, so the compiler lists what a new state has to decide.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum InstanceState {
    /// The instance takes no calls yet. It also returns here after it has refused a connection.
    Starting,
    Ready,
    /// The instance finishes its calls and takes no new ones.
    Draining,
    /// The instance has been told to stop, and has not exited yet.
    Stopping,
}

impl InstanceState {
    /// Whether the instance counts toward the pool's target.
    pub(super) fn is_warm(self) -> bool {
        match self {
            Self::Starting | Self::Ready => true,
            Self::Draining | Self::Stopping => false,
        }
    }
}

/// How many instances a pool has, in the states that users see. It is stored as JSON, so new fields need defaults.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct InstanceCounts {
    /// Instances that are not ready yet.
    pub starting: u32,
    /// Instances that take calls.
    pub ready: u32,
    /// Instances that are draining or stopping.
    pub leaving: u32,
}

impl InstanceCounts {
    pub(super) fn of_mut(&mut self, state: InstanceState) -> &mut u32 {
        match state {
            InstanceState::Starting => &mut self.starting,
            InstanceState::Ready => &mut self.ready,
            InstanceState::Draining | InstanceState::Stopping => &mut self.leaving,
        }
    }

    /// The instances that count toward the pool's target.
    pub fn warm(self) -> u32 {
        let Self { starting, ready, leaving: _ } = self;
        starting + ready
    }

    /// Each count with the name that it has in metrics.
    pub fn by_name(self) -> [(&'static str, u32); 3] {
        let Self { starting, ready, leaving } = self;
        [("starting", starting), ("ready", ready), ("leaving", leaving)]
    }
}
