//! The states of an instance.
//!
//! Every question about a state is an exhaustive `match`, so the compiler lists what a new state has to decide.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum InstanceState {
    /// The instance takes no calls yet. It also returns here after it has refused a connection.
    Starting,
    Ready,
    /// The instance has been told to park, and has not finished yet.
    Parking,
    /// The instance keeps its state and runs no code.
    Parked,
    /// The instance has been told to resume, and takes no calls yet.
    Resuming,
    /// Another function needs the instance's memory. It takes no new calls, and parks or stops once its calls have
    /// ended, however long they take. It becomes ready again if the memory is no longer needed.
    Yielding {
        parks: bool,
    },
    /// The instance finishes its calls and takes no new ones.
    Draining,
    /// The instance has been told to stop, and has not exited yet.
    Stopping,
}

impl InstanceState {
    /// Whether the instance counts toward the pool's target.
    pub(super) fn is_warm(self) -> bool {
        match self {
            Self::Starting | Self::Ready | Self::Resuming => true,
            Self::Parking | Self::Parked | Self::Yielding { .. } | Self::Draining | Self::Stopping => false,
        }
    }

    pub(super) fn is_parked(self) -> bool {
        matches!(self, Self::Parking | Self::Parked)
    }
}

/// How many instances a pool has, in the states that users see. It is stored as JSON, so new fields need defaults.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct InstanceCounts {
    /// Instances that are starting or resuming.
    pub starting: u32,
    /// Instances that take calls.
    pub ready: u32,
    /// Instances that are parked, or being parked.
    #[serde(default)]
    pub parked: u32,
    /// Instances that are draining or stopping.
    pub leaving: u32,
}

impl InstanceCounts {
    pub(super) fn of_mut(&mut self, state: InstanceState) -> &mut u32 {
        match state {
            InstanceState::Starting | InstanceState::Resuming => &mut self.starting,
            InstanceState::Ready => &mut self.ready,
            InstanceState::Parking | InstanceState::Parked => &mut self.parked,
            InstanceState::Yielding { .. } | InstanceState::Draining | InstanceState::Stopping => &mut self.leaving,
        }
    }

    /// The instances that count toward the pool's target.
    pub fn warm(self) -> u32 {
        let Self { starting, ready, parked: _, leaving: _ } = self;
        starting + ready
    }

    /// Each count with the name that it has in metrics.
    pub fn by_name(self) -> [(&'static str, u32); 4] {
        let Self { starting, ready, parked, leaving } = self;
        [("starting", starting), ("ready", ready), ("parked", parked), ("leaving", leaving)]
    }
}
