//! What the scaler's plans save. Stored as JSON, so new fields need defaults.

use std::ops::AddAssign;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Time;

/// By the mode that the plans were made in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Savings {
    /// While they were followed.
    pub on: Option<Saving>,
    /// While they were not.
    pub shadow: Option<Saving>,
}

/// Two modelled pools that met the same calls.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Saving {
    /// When counting began.
    #[serde(with = "crate::time::rfc3339")]
    #[schema(value_type = String, format = DateTime)]
    pub since: Time,
    /// Calls that arrived.
    pub calls: u64,
    /// Under the function's own settings alone.
    pub without: Tally,
    /// Under the plans.
    pub with: Tally,
}

/// What a pool cost, and how its callers fared.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Tally {
    /// Busy and idle instance time.
    pub cost_usd: f64,
    /// The idle part of that.
    pub idle_usd: f64,
    /// Instances whose first call arrived before they were ready.
    pub cold_starts: u64,
    /// Calls that waited longer than the `slo`.
    pub late_calls: u64,
    /// All waiting for an instance.
    pub wait_seconds: f64,
}

impl Savings {
    /// Dollars, in both modes together.
    pub fn saved_usd(&self) -> f64 {
        self.on.iter().chain(&self.shadow).map(|saving| saving.without.cost_usd - saving.with.cost_usd).sum()
    }

    /// In both modes together.
    pub fn calls(&self) -> u64 {
        self.on.iter().chain(&self.shadow).map(|saving| saving.calls).sum()
    }
}

impl AddAssign for Savings {
    fn add_assign(&mut self, other: Self) {
        for (own, other) in [(&mut self.on, other.on), (&mut self.shadow, other.shadow)] {
            match (own, other) {
                (Some(own), Some(other)) => {
                    (own.since, own.calls) = (own.since.min(other.since), own.calls + other.calls);
                    own.without += other.without;
                    own.with += other.with;
                }
                (own, other) => *own = own.or(other),
            }
        }
    }
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.cost_usd += other.cost_usd;
        self.idle_usd += other.idle_usd;
        self.cold_starts += other.cold_starts;
        self.late_calls += other.late_calls;
        self.wait_seconds += other.wait_seconds;
    }
}
