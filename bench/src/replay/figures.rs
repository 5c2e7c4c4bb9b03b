//! The results of a replay, in total and for each function.

use std::ops::AddAssign;

use preheat_core::{QTable, Saving, Time};
use serde::Serialize;

use crate::ClusterFigures;

/// A policy's results in the scored window.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Figures {
    /// The number of calls that arrived.
    pub calls: u64,
    /// The cost of busy and idle instance time.
    pub cost_usd: f64,
    /// The part of the cost that is for idle and parked time.
    pub idle_usd: f64,
    /// The number of instances whose first call arrived more than the `slo` before they were ready.
    pub cold_starts: u64,
    /// The number of instances started, whether ahead of time or not.
    pub starts: u64,
    /// The number of times that a parked instance was resumed.
    pub resumes: u64,
    /// The number of calls that waited longer than the `slo` or were refused.
    pub late_calls: u64,
    /// The price of the late calls, at the scaler's rate for their function's mean active minute. It is not part of
    /// `cost_usd`.
    pub late_usd: f64,
    /// The total time that calls waited for an instance.
    pub wait_seconds: f64,
    /// The number of minutes with calls, summed over functions.
    pub active_minutes: u64,
    /// The number of active minutes in which over 5% of the calls were late, so that the p95 missed its objective.
    pub violating_minutes: u64,
    /// The number of calls that a bounded queue refused, or for which a cluster never had room.
    pub refused_calls: u64,
    /// The share of slots that were left to keep-alive, counted from each function's first call. Only a planned policy
    /// has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fallback_share: Option<f64>,
    /// The share of slots in which the DQN changed the count, counted like `fallback_share`. Only a planned policy has
    /// it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub corrected_share: Option<f64>,
    /// The saving that a live scaler would report. Only a planned policy has it, and only with `--estimate`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub estimate: Option<Saving>,
    /// What the cluster did, if the replay had one.
    #[serde(flatten)]
    pub cluster: Option<ClusterFigures>,
}

impl Figures {
    /// Returns the share of calls that were late, from 0 to 1.
    pub(crate) fn late_share(&self) -> f64 {
        self.late_calls as f64 / self.calls.max(1) as f64
    }

    /// Returns the cost plus the price of the late calls. Policies are ranked by this total.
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
        self.resumes += other.resumes;
        self.late_calls += other.late_calls;
        self.late_usd += other.late_usd;
        self.wait_seconds += other.wait_seconds;
        self.active_minutes += other.active_minutes;
        self.violating_minutes += other.violating_minutes;
        self.refused_calls += other.refused_calls;
    }
}

/// The results of one replay.
#[derive(Clone, Debug, Default)]
pub struct Outcome {
    /// The figures of all functions together.
    pub total: Figures,
    /// The results of each function, in the trace's order.
    pub functions: Vec<FunctionOutcome>,
}

/// The results of one function in one replay.
#[derive(Clone, Debug, Default)]
pub struct FunctionOutcome {
    /// The function's own figures.
    pub figures: Figures,
    /// The boundaries of the timeline's intervals: the start and end of the scored window, the marks, and the minutes
    /// that the function has in detail.
    pub edges: Vec<Time>,
    /// The totals from each edge to the next.
    pub timeline: Vec<Interval>,
    /// The most instances that the function had at once, inside or outside the scored window.
    pub max_instances: u32,
    /// The Q-table that a threshold policy had learnt by the end.
    pub q_table: Option<QTable>,
}

/// The totals between two edges of a timeline.
#[derive(Clone, Copy, Debug, Default)]
pub struct Interval {
    /// The number of calls that arrived.
    pub calls: f32,
    /// The number of calls that the scaler expected.
    pub forecast_calls: f32,
    /// The time that instances ran, counted from start to stop, without the time that they were parked.
    pub instance_seconds: f32,
}
