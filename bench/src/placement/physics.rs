//! What containers use, how contention slows them, and what nodes draw. It is the same for every policy.

use std::f64::consts::TAU;

use preheat_placement::{Amounts, Power, Shares, Usage};
use rand::RngExt;
use rand_distr::StandardNormal;
use rand_pcg::Pcg64Mcg;

/// Time passes in whole seconds, and nodes report after so many.
pub(super) const ROUND: u64 = 5;
pub(super) const START_SECONDS: f64 = 1.0;
pub(super) const WAKING_SECONDS: f64 = 5.0;
pub(super) const SLEEP_AFTER_SECONDS: f64 = 30.0;
/// A job that has waited this long for a node is dropped.
pub(super) const PATIENCE_SECONDS: f64 = 300.0;
const SLEEPING_SHARE_OF_IDLE: f32 = 0.05;
/// Above this load, containers get in each other's way.
const KNEE: f32 = 0.8;
const INTERFERENCE: f32 = 0.5;

/// How a workload's real use differs from its requests.
#[derive(Clone, Debug)]
pub(super) struct Appetite {
    pub(super) ratios: Usage,
    swing: f32,
    period: f64,
    phase: f64,
    noise_seed: u64,
}

impl Appetite {
    pub(super) fn draw(random: &mut Pcg64Mcg) -> Self {
        let mut ratios =
            [(); 4].map(|()| (0.8 * (0.45 * random.sample::<f32, _>(StandardNormal)).exp()).clamp(0.2, 2.5));
        ratios[1] = random.random_range(0.5..1.0);
        Self {
            ratios,
            swing: random.random_range(0.0..0.4),
            period: random.random_range(60.0..600.0),
            phase: random.random(),
            noise_seed: random.random(),
        }
    }

    /// All of its containers follow one wave, with noise. Memory stays as it is.
    pub(super) fn at(&self, second: u64) -> Usage {
        let wave = self.swing * (TAU * (second as f64 / self.period + self.phase)).sin() as f32;
        let mixed = (self.noise_seed ^ (second / ROUND)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let noise =
            0.2 * (((mixed ^ (mixed >> 32)).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 40) as f32 / 16_777_216.0 - 0.5);
        std::array::from_fn(|kind| self.ratios[kind] * if kind == 1 { 1.0 } else { 1.0 + wave + noise })
    }
}

/// The share of its pace that all work on a node keeps under this demand.
pub(super) fn speed(demand: Shares) -> f32 {
    let [cpu, memory, bandwidth, io] = demand;
    let contended = cpu.max(bandwidth).max(io);
    1.0 / (contended.max(memory).max(1.0) * (1.0 + INTERFERENCE * (contended.min(1.0) - KNEE).max(0.0)))
}

pub(super) fn watts(power: Power, cpu: f32, is_asleep: bool) -> f32 {
    if is_asleep { SLEEPING_SHARE_OF_IDLE * power.idle } else { power.idle + (power.peak - power.idle) * cpu.min(1.0) }
}

/// Machines of one kind differ by up to a quarter either way.
pub(super) fn varied(idle: f32, peak: f32, random: &mut Pcg64Mcg) -> Power {
    let factor = random.random_range(0.75..1.25);
    Power { idle: idle * factor, peak: peak * factor }
}

/// A migrating container stands still for so long: a second, and another for each GB.
pub(super) fn migration_pause(request: Amounts) -> f64 {
    1.0 + request[1] as f64 / 1e9
}
