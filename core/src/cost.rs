//! What instance time costs.

use derive_more::Sub;
use serde::{Deserialize, Serialize};

use crate::Duration;

/// The prices of instance time, in dollars per GB-second.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Prices {
    /// The price while an instance serves at least one call.
    pub busy: f64,
    /// The price while an instance is starting, idle or stopping.
    pub idle: f64,
}

impl Default for Prices {
    /// Returns the prices that the HPRL-CAS paper uses.
    fn default() -> Self {
        Self { busy: 0.000_016_67, idle: 0.000_004_18 }
    }
}

impl Prices {
    /// Returns the total cost and the idle cost of `usage` in dollars, for instances of `memory_mb` each.
    pub fn total_and_idle_cost(self, usage: InstanceTime, memory_mb: u32) -> (f64, f64) {
        let idle = usage.idle.as_secs_f64() * gigabytes(memory_mb) * self.idle;
        (idle + usage.busy.as_secs_f64() * gigabytes(memory_mb) * self.busy, idle)
    }
}

/// Instance time, summed over the instances of a pool.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Sub)]
pub struct InstanceTime {
    /// The time spent serving at least one call.
    pub busy: Duration,
    /// The time spent starting, waiting for a call, or stopping.
    pub idle: Duration,
}

/// Converts megabytes to the gigabytes that prices refer to. 1 GB is 1024 MB.
pub fn gigabytes(memory_mb: u32) -> f64 {
    f64::from(memory_mb) / 1024.0
}

/// Formats a dollar amount with at least three significant digits, so that a small amount does not look like zero.
pub fn dollars(amount: f64) -> String {
    let decimals = if amount > 0.0 { (2.0 - amount.log10().floor()).clamp(2.0, 9.0) as usize } else { 2 };
    format!("{amount:.decimals$}")
}
