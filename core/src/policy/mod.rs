//! Policies say how many instances a pool should have. The pool does the rest.

mod always_on;
mod histogram;
mod hpa;
mod keep_alive;
mod kpa;
mod option;
mod planned;
mod platform;
mod polled;
mod spec;
mod threshold;

use serde::{Deserialize, Serialize};

use crate::estimates::Estimates;
use crate::{Duration, Plan, Settings, Time};

pub use platform::PlatformTiming;
pub use polled::KedaTiming;
pub use spec::PolicySpec;
pub use threshold::{Bound, Objective, QCell, QRow, QTable};

/// Decides the size of one pool. The pool consults its policy after every event, and at the last decision's `wake_at`.
pub trait Policy: Send + Sync {
    /// The size that the pool should have now. The pool keeps it within `min` and `max`.
    fn decide(&mut self, now: Time, load: &Load<'_>) -> Decision;

    /// Which instances stay parked. The pool asks this after each decision, if the function has `park`.
    fn parking(&mut self, _now: Time, load: &Load<'_>) -> Parking {
        Parking::for_at_most(load.settings.parked_idle)
    }

    /// Reports that a call has ended, with how long it waited and how long it ran.
    fn call_ended(&mut self, _wait: Duration, _duration: Duration) {}

    /// The Q-table that the policy has learnt. `None` if the policy does not learn.
    fn q_table(&self) -> Option<QTable> {
        None
    }

    /// Continues from an earlier run's table, if that table was learnt for the same objective.
    fn restore(&mut self, _table: QTable) {}
}

/// The input to a policy. It holds only what a live gateway can know.
pub struct Load<'a> {
    /// The function's settings.
    pub settings: &'a Settings,
    /// Instances that take calls.
    pub ready: u32,
    /// Instances that are not ready yet.
    pub starting: u32,
    /// Instances that are parked.
    pub parked: u32,
    /// Ready instances that serve at least one call.
    pub busy: u32,
    /// Calls that are running on instances.
    pub running: u32,
    /// Calls in the queue.
    pub waiting: u32,
    /// The measured start time, or the age of the oldest start in progress if that is longer.
    pub start_time: Duration,
    /// The scaler's latest plan. `None` if there is none, or while starts keep failing.
    pub plan: Option<&'a Plan>,
    /// Calls that have arrived in the current slot.
    pub arrivals_in_slot: u32,
    /// When the latest call arrived.
    pub last_arrival: Option<Time>,
    /// How long the first call in the queue has waited.
    pub longest_wait: Duration,
    /// The total time that the starts in progress have taken so far.
    pub starting_for: Duration,
    pub(crate) estimates: &'a Estimates,
}

/// A policy's answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Decision {
    /// Instances that should be starting or ready.
    pub target: u32,
    /// When instances above the target are stopped.
    pub surplus: ScaleDown,
    /// What set the target.
    pub reason: Reason,
    /// When to consult the policy again, if no event comes first.
    pub wake_at: Time,
}

/// A policy's answer about parked instances.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Parking {
    /// The warm and parked instances that there should be together. The pool starts any that are missing.
    pub instances: u32,
    /// How long an instance beyond that number stays parked.
    pub idle: Duration,
    /// When to consult the policy again, if no event comes first.
    pub wake_at: Time,
}

impl Parking {
    /// No instance is parked.
    pub(crate) const NONE: Self = Self::for_at_most(Duration::ZERO);

    pub(crate) const fn for_at_most(idle: Duration) -> Self {
        Self { instances: 0, idle, wake_at: Time::NEVER }
    }
}

/// An instance count that applies until a given time.
#[derive(Clone, Copy, Default)]
pub(crate) struct TimedCount {
    pub(crate) count: u32,
    pub(crate) until: Time,
}

impl Decision {
    #[inline]
    pub(crate) fn hold(&mut self, now: Time, hold: TimedCount, reason: Reason) {
        if now < hold.until && hold.count > self.target {
            self.target = hold.count;
            self.reason = reason;
            self.wake_at = self.wake_at.min(hold.until);
        }
    }
}

/// When instances above the target are stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ScaleDown {
    /// Each instance is stopped once it has been unused for this long.
    AfterIdle(Duration),
    /// Instances are stopped immediately: first starting ones, then idle ones, then busy ones, which are drained.
    Immediately,
}

/// Why a pool has its target.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Reason {
    /// The target covers the running calls, and unused instances stay until their keep-alive ends.
    KeepAlive,
    /// Calls are waiting.
    Backlog,
    /// Calls came that the plan did not expect, and the pool is keeping their instances.
    Surprise,
    /// The scaler's plan sets the target.
    Plan,
    /// The calls that the plan expected in this slot have all come.
    PlanFulfilled,
    /// The plan has expired, and its last count is held for one `idle` period.
    PlanExpired,
    /// The average over the KPA's stable window sets the target.
    Stable,
    /// The KPA is in panic mode.
    Panic,
    /// The instances' utilisation, compared with a threshold, sets the target.
    Utilisation,
    /// The histogram of idle times expects a call.
    Histogram,
    /// The pool is keeping the size that it had at a restart or a change, or a size that was requested.
    Held,
    /// The function's `target_rps` or `target_concurrency` sets the target.
    LoadTarget,
    /// The function's `min` or `min_awake` sets the target.
    Min,
    /// The function's `schedule` sets the target.
    Schedule,
    /// Another function or container depends on this one.
    Dependant,
    /// The function's share of the plans for a host that it shares sets the target.
    Split,
    /// The function has been put to sleep by a command.
    Sleep,
    /// The warm budget has evicted an instance that the pool would have kept.
    Budget,
    /// The function's `max` limits the target.
    Max,
    /// The pool is shutting down.
    Closed,
}
