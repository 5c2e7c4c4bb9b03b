//! The types that a pool and its driver exchange.

use serde::{Deserialize, Serialize};

use crate::{Duration, InstanceCounts, InstanceId, Measurements, QTable, Reason, StartFailure, Time, Wakefulness};

/// Identifies a waiting call, so that it can be withdrawn. Tickets increase in order of arrival.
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
    /// When the call was dispatched to the instance.
    pub dispatched: Time,
    /// How long the call waited for the instance to start or resume.
    pub start_wait: Duration,
    /// How long the call waited for the instance to start, if this is its first call. Otherwise zero.
    pub cold_wait: Duration,
    pub(super) ticket: Ticket,
}

/// What became of a call on arrival.
#[derive(Debug)]
#[must_use]
pub enum Admission {
    /// An instance was free.
    Dispatched(Lease),
    /// The call waits. Unless it is withdrawn, an [`Action::Dispatch`] or an [`Action::Refuse`] follows.
    Queued(Ticket),
    /// No instance was free, and the call could not be queued.
    Refused(Refusal),
}

/// Why a call gets no instance.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// As many calls as the function allows are waiting already.
    QueueFull,
    /// The call waited too long behind other calls.
    QueueDeadline,
    /// No instance is up, and starts are failing.
    CannotStart {
        /// How the last start failed.
        failure: StartFailure,
        /// The time until the next start is tried.
        retry_in: Duration,
    },
    /// No room came free under the memory limit in time.
    NoMemory,
    /// The pool is shutting down.
    Closed,
}

/// Something that the driver must do. `C` is whatever the driver needs to resume a waiting call.
#[derive(Debug)]
pub enum Action<C> {
    /// Send a waiting call to its instance.
    Dispatch(C, Lease),
    /// Refuse a waiting call.
    Refuse(C, Refusal),
    /// Launch an instance, then report it ready or gone.
    Start(InstanceId),
    /// Park an instance, then report it parked, or that parking has failed.
    Park(InstanceId),
    /// Resume an instance, then report it ready, or that parking has failed.
    Resume(InstanceId),
    /// Stop an instance, then report it gone.
    Stop(InstanceId),
}

/// A snapshot of a pool. It is stored as JSON, so new fields need defaults.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PoolStatus {
    /// The number of instances in each state.
    #[serde(flatten)]
    pub instances: InstanceCounts,
    /// Calls that are running on instances.
    pub running: u32,
    /// Calls in the queue.
    pub waiting: u32,
    /// The pool's memory that counts against the warm budget.
    #[serde(default)]
    pub warm_mb: u64,
    /// The pool's memory that counts against the memory limit, and that limit, if the pool is under one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub held_of_limit_mb: Option<(u64, u32)>,
    /// Whether the pool would start or resume an instance if there were room under the memory limit.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub wants_memory: bool,
    /// Why an instance could not be parked or resumed, if the latest attempt failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parking_failure: Option<String>,
    /// Instances that should be starting or ready.
    pub target: u32,
    /// What set the target.
    pub reason: Reason,
    /// Whether the pool has a plan from the scaler that has not expired.
    pub planned: bool,
    /// The latest failure, while starts are failing. Failing starts also pause pre-warming.
    pub failure: Option<StartFailure>,
    /// When the last start failed, if starts are known to be failing. A single crash is not enough to know that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failed_at: Option<Time>,
    /// Whether a new version is still replacing an old one.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub rolling: bool,
    /// Whether the function is awake, and why. Only a gateway knows this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wakefulness: Option<Wakefulness>,
    /// How the newest version failed, if the pool has rolled back to the last good version.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rollback: Option<StartFailure>,
    /// How long calls, starts and resumes take, and how much memory instances hold.
    pub measured: Measurements,
    /// The Q-table, if the pool has a threshold policy.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub q_table: Option<QTable>,
}
