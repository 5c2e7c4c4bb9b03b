//! Generates synthetic traffic. The real traces that may be trained on are a week long and were made by machines, so
//! everything that the shipped weights know about people and about weeks comes from here.

pub(super) mod machines;
pub(super) mod people;

use rand::RngExt;
use rand_distr::{Distribution, Poisson, StandardNormal};
use rand_pcg::Pcg64Mcg;

pub(super) fn log_uniform(low: f64, high: f64, random: &mut Pcg64Mcg) -> f64 {
    low * (high / low).powf(random.random())
}

/// Returns `value` with probability `chance`, and otherwise zero.
fn sometimes(chance: f64, value: f64, random: &mut Pcg64Mcg) -> f64 {
    if random.random_bool(chance) { value } else { 0.0 }
}

fn poisson(mean: f64, random: &mut Pcg64Mcg) -> u32 {
    Poisson::new(mean).map_or(0.0, |poisson| poisson.sample(random)) as u32
}

fn normal(random: &mut Pcg64Mcg) -> f64 {
    StandardNormal.sample(random)
}

/// A random walk that returns to zero. It has the standard deviation `spread`, and forgets its past in about `memory`
/// steps.
struct Drift {
    value: f64,
    persistence: f64,
    shock: f64,
}

impl Drift {
    fn new(spread: f64, memory: f64, random: &mut Pcg64Mcg) -> Self {
        let persistence = 1.0 - 1.0 / memory;
        Self { value: spread * normal(random), persistence, shock: spread * (1.0 - persistence * persistence).sqrt() }
    }

    fn step(&mut self, random: &mut Pcg64Mcg) -> f64 {
        self.value = self.value * self.persistence + self.shock * normal(random);
        self.value
    }
}
