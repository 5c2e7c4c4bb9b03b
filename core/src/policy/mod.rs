//! Policies say how many instances a pool should have. The pool does the rest.

mod histogram;
mod hpa;
mod keep_alive;
mod kpa;
mod planned;
mod registry;
mod spec;
mod threshold;

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::estimates::Estimates;
use crate::{Duration, Plan, Settings, Time};

pub use kpa::PlatformTiming;
pub use spec::PolicySpec;
pub use threshold::{Bound, Objective, QCell, QRow, QTable};

/// Sizes one pool. It is asked after every event, and at the time that it last asked to be woken.
pub trait Policy: Send {
    /// The size that the pool should have now. The pool keeps it within `min` and `max`.
    fn decide(&mut self, now: Time, load: &Load<'_>) -> Decision;

    /// A call has ended, after this wait and this time on its instance.
    fn call_ended(&mut self, _wait: Duration, _duration: Duration) {}

    /// What it has learnt, if it learns.
    fn q_table(&self) -> Option<QTable> {
        None
    }

    /// Carries on from an earlier run's table, if that was learnt for the same objective.
    fn restore(&mut self, _table: QTable) {}
}

/// What a policy may know: no more than a live gateway does.
pub struct Load<'a> {
    /// The function's settings.
    pub settings: &'a Settings,
    /// Instances that take calls.
    pub ready: u32,
    /// Instances that are not ready yet.
    pub starting: u32,
    /// Ready instances that serve at least one call.
    pub busy: u32,
    /// Calls on instances.
    pub running: u32,
    /// Calls in the queue.
    pub waiting: u32,
    /// The measured start time, unless a start under way has already taken longer.
    pub start_time: Duration,
    /// The scaler's latest advice, withheld while starts are failing.
    pub plan: Option<&'a Plan>,
    /// Calls that have arrived in the present slot.
    pub arrivals_in_slot: u32,
    /// How long the first call in the queue has waited.
    pub longest_wait: Duration,
    /// How long the starts under way have taken so far, added up.
    pub starting_for: Duration,
    pub(crate) estimates: &'a Estimates,
}

/// A policy's answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Decision {
    /// Instances that should be starting or ready.
    pub target: u32,
    /// What becomes of instances above the target.
    pub surplus: Surplus,
    /// What set the target.
    pub reason: Reason,
    /// When to ask again if nothing happens before.
    pub wake_at: Time,
}

/// A count that is kept for a while.
#[derive(Clone, Copy, Default)]
pub(crate) struct Hold {
    pub(crate) count: u32,
    pub(crate) until: Time,
}

impl Decision {
    #[inline]
    pub(crate) fn hold(&mut self, now: Time, hold: Hold, reason: Reason) {
        if now < hold.until && hold.count > self.target {
            self.target = hold.count;
            self.reason = reason;
            self.wake_at = self.wake_at.min(hold.until);
        }
    }
}

/// When instances above the target go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Surplus {
    /// Each once it has been unused for this long.
    AfterIdle(Duration),
    /// Now: those not yet ready, then idle ones, then busy ones by draining.
    AtOnce,
}

/// Why a pool has its target.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Reason {
    /// The calls now running, with unused instances on keep-alive.
    KeepAlive,
    /// Calls are waiting.
    Backlog,
    /// Calls had to wait a moment ago, and the size that they needed is held.
    Surprise,
    /// The scaler's plan.
    Plan,
    /// The calls that the plan expected in this slot have all come.
    PlanFulfilled,
    /// The plan ran out, and its last count is held for one `idle` period.
    PlanExpired,
    /// The KPA's stable window.
    Stable,
    /// The KPA's panic window.
    Panic,
    /// The instances' utilisation, against a threshold.
    Utilisation,
    /// The histogram of idle times expects a call.
    Histogram,
    /// The size that the pool had at a restart or a change, or was told to have.
    Held,
    /// The function's `target_rps` or `target_concurrency`.
    LoadTarget,
    /// The function's `min` or `min_awake`.
    Min,
    /// The function's `schedule`.
    Schedule,
    /// The warm budget has taken an instance that the pool would have kept.
    Budget,
    /// The function's `max`.
    Max,
    /// The pool is shutting down.
    Closed,
}

impl fmt::Display for Reason {
    /// Its name, as it is stored.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
