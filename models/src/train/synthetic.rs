//! Generates synthetic traffic. Real traces have few timers with unusual periods and none that drift, but the
//! forecaster should recognise all of these on a function's first day.

use rand::RngExt;
use rand::seq::IndexedRandom;
use rand_distr::{Distribution, Poisson, StandardNormal};
use rand_pcg::Pcg64Mcg;

const SLOTS: usize = 3600;
const SLOTS_PER_DAY: f64 = 1440.0;

/// Generates the calls per slot of one synthetic function.
pub(super) fn series(random: &mut Pcg64Mcg) -> Vec<u32> {
    let mut calls = pattern(random);
    match random.random_range(0..10) {
        0 | 1 => calls.iter_mut().zip(pattern(random)).for_each(|(calls, more)| *calls += more),
        2 | 3 => {
            let mut changes_at = 0;
            while changes_at < SLOTS {
                let other = if random.random_bool(0.3) { vec![0; SLOTS] } else { pattern(random) };
                calls[changes_at..].copy_from_slice(&other[changes_at..]);
                changes_at += log_uniform(100.0, 2000.0, random) as usize;
            }
        }
        _ => {}
    }
    calls
}

fn pattern(random: &mut Pcg64Mcg) -> Vec<u32> {
    match random.random_range(0..10) {
        0..6 => timer(random),
        6..8 => stream(random),
        _ => sessions(random),
    }
}

fn timer(random: &mut Pcg64Mcg) -> Vec<u32> {
    let mut period = match random.random_range(0..10) {
        0..6 => log_uniform(2.0, 48.0, random).round(),
        6..8 => log_uniform(30.0, 720.0, random).round(),
        _ => [5.0, 10.0, 15.0, 30.0, 60.0, 120.0, 360.0, 720.0, 1440.0].choose(random).copied().unwrap_or(60.0),
    };
    // A loop that sleeps between calls falls a little behind in every round.
    period += sometimes(0.2, log_uniform(0.005, 1.0, random), random);
    let jitter = sometimes(0.3, log_uniform(0.02, 1.5, random), random);
    let skips = sometimes(0.15, log_uniform(0.005, 0.3, random), random);
    let length = 1 + sometimes(0.2, log_uniform(1.0, period / 2.0 + 0.5, random), random) as usize;
    let size = 1.0 + sometimes(0.5, log_uniform(0.3, 1000.0, random), random);
    let size_varies = random.random_bool(0.5);

    let mut calls = vec![0; SLOTS];
    let mut due = random.random_range(0.0..period);
    while due < SLOTS as f64 {
        let first = (due + jitter * random.random_range(-0.5..0.5)) as usize;
        let length = if random.random_bool(skips) { 0 } else { length };
        for slot in calls.iter_mut().skip(first).take(length) {
            *slot += if size_varies { 1 + poisson(size - 1.0, random) } else { size as u32 };
        }
        due += period;
    }
    calls
}

/// Generates independent callers, with a daily cycle, a drifting rate and occasional spikes.
fn stream(random: &mut Pcg64Mcg) -> Vec<u32> {
    let rate = log_uniform(0.002, 20_000.0, random);
    let (swing, phase) = (sometimes(0.6, random.random_range(0.0..1.5), random), random.random::<f64>());
    let (spread, persistence) = (log_uniform(0.01, 1.0, random), 1.0 - log_uniform(0.005, 1.0, random));
    let spikes = sometimes(0.3, log_uniform(0.001, 0.03, random), random);
    let mut wander = 0.0;
    let slot = |slot: usize| {
        let shock: f64 = StandardNormal.sample(random);
        wander = wander * persistence + shock * spread * (1.0 - persistence * persistence).sqrt();
        let daily = swing * ((slot as f64 / SLOTS_PER_DAY + phase) * std::f64::consts::TAU).sin();
        let spike = sometimes(spikes, random.random_range(0.0..2.5), random);
        poisson(rate * (daily + wander + spike).exp(), random)
    };
    (0..SLOTS).map(slot).collect()
}

/// Generates periods of use with no calls between them.
fn sessions(random: &mut Pcg64Mcg) -> Vec<u32> {
    let (begins, ends) = (log_uniform(0.001, 0.2, random), log_uniform(0.01, 0.7, random));
    let base_rate = log_uniform(0.2, 300.0, random);
    let mut rate = 0.0;
    let slot = |_| {
        if random.random_bool(if rate > 0.0 { ends } else { begins }) {
            rate = if rate > 0.0 { 0.0 } else { base_rate * log_uniform(0.4, 2.5, random) };
        }
        poisson(rate, random)
    };
    (0..SLOTS).map(slot).collect()
}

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
