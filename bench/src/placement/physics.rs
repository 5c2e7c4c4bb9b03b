//! The model of resource usage, contention and power draw, which is the same for every policy.

use std::f64::consts::TAU;

use preheat_placement::{Power, Resources, Shares, Usage};
use rand::RngExt;
use rand_distr::StandardNormal;
use rand_pcg::Pcg64Mcg;

/// The number of seconds between node reports. Simulated time passes in whole seconds.
pub(super) const ROUND: u64 = 5;
pub(super) const START_SECONDS: f64 = 1.0;
pub(super) const WAKING_SECONDS: f64 = 5.0;
pub(super) const SLEEP_AFTER_SECONDS: f64 = 30.0;
/// A job that has waited this long for a node is dropped.
pub(super) const QUEUE_TIMEOUT_SECONDS: f64 = 300.0;
const SLEEPING_SHARE_OF_IDLE: f32 = 0.05;
/// Above this load, containers slow each other down.
const KNEE: f32 = 0.8;
const INTERFERENCE: f32 = 0.5;

/// How a workload's real use differs from its requests.
#[derive(Clone, Debug)]
pub(super) struct UsageProfile {
    pub(super) ratios: Usage,
    amplitude: f32,
    period: f64,
    phase: f64,
    noise_seed: u64,
}

impl UsageProfile {
    pub(super) fn draw(random: &mut Pcg64Mcg) -> Self {
        let mut ratios =
            [(); 4].map(|()| (0.8 * (0.45 * random.sample::<f32, _>(StandardNormal)).exp()).clamp(0.2, 2.5));
        ratios[1] = random.random_range(0.5..1.0);
        Self {
            ratios,
            amplitude: random.random_range(0.0..0.4),
            period: random.random_range(60.0..600.0),
            phase: random.random(),
            noise_seed: random.random(),
        }
    }

    /// Returns the workload's usage at `second`, as multiples of its requests. All of its containers follow one sine
    /// wave with noise, except that memory is constant.
    pub(super) fn at(&self, second: u64) -> Usage {
        let wave = self.amplitude * (TAU * (second as f64 / self.period + self.phase)).sin() as f32;
        let mixed = (self.noise_seed ^ (second / ROUND)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let noise =
            0.2 * (((mixed ^ (mixed >> 32)).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 40) as f32 / 16_777_216.0 - 0.5);
        std::array::from_fn(|kind| self.ratios[kind] * if kind == 1 { 1.0 } else { 1.0 + wave + noise })
    }
}

/// Returns the fraction of full speed at which work runs on a node under this demand.
pub(super) fn speed(demand: Shares) -> f32 {
    let [cpu, memory, bandwidth, io] = demand;
    let contended = cpu.max(bandwidth).max(io);
    1.0 / (contended.max(memory).max(1.0) * (1.0 + INTERFERENCE * (contended.min(1.0) - KNEE).max(0.0)))
}

pub(super) fn watts(power: Power, cpu: f32, is_asleep: bool) -> f32 {
    if is_asleep { SLEEPING_SHARE_OF_IDLE * power.idle } else { power.idle + (power.peak - power.idle) * cpu.min(1.0) }
}

/// Scales the power by a random factor, because machines of one kind differ by up to 25% either way.
pub(super) fn varied(Power { idle, peak }: Power, random: &mut Pcg64Mcg) -> Power {
    let factor = random.random_range(0.75..1.25);
    Power { idle: idle * factor, peak: peak * factor }
}

/// Returns the seconds for which a migrating container is paused: one, plus one per GB of requested memory.
pub(super) fn migration_pause(request: Resources) -> f64 {
    1.0 + request[1] as f64 / 1e9
}
