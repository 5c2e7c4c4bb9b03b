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
    /// Returns the total cost and the idle cost of `usage` in dollars. Parked time is part of the idle cost.
    pub fn total_and_idle_cost(self, usage: InstanceTime, memory: Memory) -> (f64, f64) {
        let idle = usage.idle_gb_seconds(memory) * self.idle;
        (idle + usage.busy_gb_seconds(memory) * self.busy, idle)
    }
}

/// The memory that an instance is priced at.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Memory {
    /// The memory of a running instance.
    pub mb: u32,
    /// The share of that which a parked instance holds, from 0 to 1.
    pub parked_share: f64,
}

impl Memory {
    /// What an instance is taken to hold if that is neither declared nor measured.
    pub const DEFAULT_MB: u32 = 256;

    /// The memory of a parked instance.
    pub fn parked_mb(self) -> u32 {
        (f64::from(self.mb) * self.parked_share).round() as u32
    }
}

/// Instance time, summed over the instances of a pool.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Sub)]
pub struct InstanceTime {
    /// The time spent serving at least one call.
    pub busy: Duration,
    /// The time spent starting, waiting for a call, or stopping.
    pub idle: Duration,
    /// The time spent parked.
    pub parked: Duration,
}

impl InstanceTime {
    /// The idle time, plus the given share of the parked time.
    pub fn idle_seconds(self, parked_share: f64) -> f64 {
        self.idle.as_secs_f64() + self.parked.as_secs_f64() * parked_share
    }

    /// The GB-seconds that are charged at the idle price.
    pub fn idle_gb_seconds(self, memory: Memory) -> f64 {
        self.idle_seconds(memory.parked_share) * gigabytes(memory.mb)
    }

    /// The GB-seconds that are charged at the busy price.
    pub fn busy_gb_seconds(self, memory: Memory) -> f64 {
        self.busy.as_secs_f64() * gigabytes(memory.mb)
    }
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
