//! What the scaler's plans save. These types are stored as JSON, so new fields need defaults.

use std::ops::AddAssign;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Time;

/// The savings, split by the mode in which the plans were made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Savings {
    /// The savings while plans were followed.
    pub on: Option<Saving>,
    /// What plans would have saved while they were not followed.
    pub shadow: Option<Saving>,
}

/// A comparison of two simulated pools that received the same calls, one with plans and one without.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Saving {
    /// When counting began.
    #[serde(with = "serde_with::As::<serde_with::DisplayFromStr>")]
    #[schema(value_type = String, format = DateTime)]
    pub since: Time,
    /// Calls that arrived.
    pub calls: u64,
    /// The result with only the function's own settings.
    pub without: Tally,
    /// The result with the scaler's plans.
    pub with: Tally,
}

/// What a pool cost, and how much its calls waited.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema, derive_more::AddAssign)]
pub struct Tally {
    /// The cost of busy and idle instance time, in dollars.
    pub cost_usd: f64,
    /// The cost of idle instance time, in dollars.
    pub idle_usd: f64,
    /// Instances whose first call arrived before they were ready.
    pub cold_starts: u64,
    /// Calls that waited longer than the `slo`.
    pub late_calls: u64,
    /// The total time that calls waited for an instance.
    pub wait_seconds: f64,
}

impl Savings {
    /// The dollars saved, in both modes together.
    pub fn saved_usd(&self) -> f64 {
        self.on.iter().chain(&self.shadow).map(|saving| saving.without.cost_usd - saving.with.cost_usd).sum()
    }

    /// The number of calls, in both modes together.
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
