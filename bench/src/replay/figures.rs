//! What a replay finds, for all functions and for each.

use std::ops::AddAssign;

use preheat_core::{QTable, Saving, Time};
use serde::Serialize;

/// What a policy led to in the scored window.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Figures {
    /// Calls that arrived.
    pub calls: u64,
    /// Busy and idle instance time.
    pub cost_usd: f64,
    /// The idle part of that.
    pub idle_usd: f64,
    /// Instances whose first call arrived more than the `slo` before they were ready.
    pub cold_starts: u64,
    /// All instances started, ahead of time or not.
    pub starts: u64,
    /// Calls that waited longer than the `slo`, or were refused.
    pub late_calls: u64,
    /// Those calls at the scaler's price for their function's mean active minute. It is not part of the cost.
    pub late_usd: f64,
    /// How long calls waited for an instance, added up.
    pub wait_seconds: f64,
    /// Minutes with calls, summed over functions.
    pub active_minutes: u64,
    /// Those in which over 5% of the calls were late, so that the p95 missed its objective.
    pub violating_minutes: u64,
    /// Calls that a bounded queue turned away.
    pub refused_calls: u64,
    /// For a planned policy: of each function's slots since its first call, the share left to keep-alive.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fallback_share: Option<f64>,
    /// For a planned policy: of the same slots, the share in which the DQN changed the count.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub corrected_share: Option<f64>,
    /// For a planned policy, on request: what a live scaler would report of its saving.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub estimate: Option<Saving>,
}

impl Figures {
    /// The cost, plus the late calls at their price. Policies are ranked by it.
    pub(crate) fn total_usd(&self) -> f64 {
        self.cost_usd + self.late_usd
    }
}

impl AddAssign<&Self> for Figures {
    fn add_assign(&mut self, other: &Self) {
        self.calls += other.calls;
        self.cost_usd += other.cost_usd;
        self.idle_usd += other.idle_usd;
        self.cold_starts += other.cold_starts;
        self.starts += other.starts;
        self.late_calls += other.late_calls;
        self.late_usd += other.late_usd;
        self.wait_seconds += other.wait_seconds;
        self.active_minutes += other.active_minutes;
        self.violating_minutes += other.violating_minutes;
        self.refused_calls += other.refused_calls;
    }
}

/// One replay.
#[derive(Clone, Debug, Default)]
pub struct Outcome {
    /// Of all functions together.
    pub total: Figures,
    /// In the trace's order.
    pub functions: Vec<FunctionOutcome>,
}

/// One function in one replay.
#[derive(Clone, Debug, Default)]
pub struct FunctionOutcome {
    /// Its own.
    pub figures: Figures,
    /// The scored window's start, the marks and the function's own detail within it, and its end.
    pub edges: Vec<Time>,
    /// One stretch from each edge to the next.
    pub timeline: Vec<Stretch>,
    /// The most instances that it had at once, scored or not.
    pub max_instances: u32,
    /// What a threshold policy had learnt by the end.
    pub q_table: Option<QTable>,
}

/// Totals between two edges.
#[derive(Clone, Copy, Debug, Default)]
pub struct Stretch {
    /// That arrived.
    pub calls: f32,
    /// That the scaler expected.
    pub forecast_calls: f32,
    /// From start to stop.
    pub instance_seconds: f32,
}
