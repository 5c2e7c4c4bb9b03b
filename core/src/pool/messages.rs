//! What a pool and its driver say to each other.

use serde::{Deserialize, Serialize};

use crate::{Duration, InstanceCounts, InstanceId, Measured, QTable, Reason, StartFailure, Time};

/// Names a waiting call, so that it can be withdrawn. Tickets rise in order of arrival.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(pub(super) u64);

/// A call's place on an instance. It cannot be copied, and must be handed back exactly once.
#[derive(Debug)]
#[must_use]
pub struct Lease {
    /// The instance that serves the call.
    pub instance: InstanceId,
    /// When the call reached the pool.
    pub arrived: Time,
    /// When it got the instance.
    pub dispatched: Time,
    /// How long before the instance was ready the call arrived.
    pub start_wait: Duration,
    /// The same for an instance's first call, and zero for the others.
    pub cold_wait: Duration,
    pub(super) ticket: Ticket,
}

/// What became of a call on arrival.
#[derive(Debug)]
#[must_use]
pub enum Admission {
    /// An instance was free.
    Dispatched(Lease),
    /// It waits, and ends in an [`Action::Dispatch`] or an [`Action::Refuse`] unless withdrawn.
    Queued(Ticket),
    /// It cannot wait.
    Refused(Refusal),
}

/// Why a call gets no instance.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// As many calls as the function allows are waiting already.
    QueueFull,
    /// It waited too long behind other calls.
    QueueDeadline,
    /// No instance is up, and starts are failing.
    CannotStart {
        /// How the last one failed.
        failure: StartFailure,
        /// How long until another is tried.
        retry_in: Duration,
    },
    /// The pool is shutting down.
    Closed,
}

/// Something that the driver must do. `C` is whatever it needs to resume a waiting call.
#[derive(Debug)]
pub enum Action<C> {
    /// Send a waiting call to its instance.
    Dispatch(C, Lease),
    /// Turn a waiting call away.
    Refuse(C, Refusal),
    /// Launch an instance, then report it ready or gone.
    Start(InstanceId),
    /// Stop an instance, then report it gone.
    Stop(InstanceId),
}

/// A pool at a glance. Stored as JSON, so new fields need defaults.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PoolStatus {
    /// The number of instances in each state.
    #[serde(flatten)]
    pub instances: InstanceCounts,
    /// Calls on instances.
    pub running: u32,
    /// Calls in the queue.
    pub waiting: u32,
    /// What the warm budget counts of it.
    #[serde(default)]
    pub warm_mb: u64,
    /// Instances that should be starting or ready.
    pub target: u32,
    /// What set the target.
    pub reason: Reason,
    /// Whether a plan of the scaler has been received and has not expired.
    pub planned: bool,
    /// Set while starts are failing, which also pauses pre-warming.
    pub failure: Option<StartFailure>,
    /// Set while the last good version serves in place of the newest, which failed in this way.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rollback: Option<StartFailure>,
    /// How long calls and starts take.
    pub measured: Measured,
    /// What its policy has learnt, if that is a threshold.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub q_table: Option<QTable>,
}
