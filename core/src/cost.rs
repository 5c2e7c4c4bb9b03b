//! What instance time costs.

use std::ops::Sub;

use serde::{Deserialize, Serialize};

use crate::Duration;

/// Dollars per GB-second.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Prices {
    /// While an instance serves at least one call.
    pub busy: f64,
    /// For every other second from its start to its stop.
    pub idle: f64,
}

impl Default for Prices {
    /// The HPRL-CAS paper's figures.
    fn default() -> Self {
        Self { busy: 0.000_016_67, idle: 0.000_004_18 }
    }
}

impl Prices {
    /// What this time of such instances costs, and the idle part of that.
    pub fn of(self, usage: Usage, memory_mb: u32) -> (f64, f64) {
        let idle = usage.idle.as_secs_f64() * gigabytes(memory_mb) * self.idle;
        (idle + usage.busy.as_secs_f64() * gigabytes(memory_mb) * self.busy, idle)
    }
}

/// Instance time, summed over the instances of a pool.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// Serving at least one call.
    pub busy: Duration,
    /// Starting, waiting for a call, or stopping.
    pub idle: Duration,
}

impl Sub for Usage {
    type Output = Self;
    fn sub(self, earlier: Self) -> Self {
        Self { busy: self.busy - earlier.busy, idle: self.idle - earlier.idle }
    }
}

/// Memory as it is priced: 1 GB is 1024 MB.
pub fn gigabytes(memory_mb: u32) -> f64 {
    f64::from(memory_mb) / 1024.0
}

/// With at least three significant digits, so that small amounts do not read as free.
pub fn dollars(amount: f64) -> String {
    let decimals = if amount > 0.0 { (2.0 - amount.log10().floor()).clamp(2.0, 9.0) as usize } else { 2 };
    format!("{amount:.decimals$}")
}
