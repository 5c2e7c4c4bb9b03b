//! Generates the traffic of machines. Real traces have few timers with unusual periods and none that drift, but the
//! forecaster should recognise all of these on a function's first day.

use rand::RngExt;
use rand::seq::IndexedRandom;
use rand_pcg::Pcg64Mcg;

use super::{Drift, log_uniform, poisson, sometimes};

const SLOTS_PER_DAY: f64 = 1440.0;

/// Generates the calls per slot of one synthetic function.
pub(crate) fn series(slots: usize, random: &mut Pcg64Mcg) -> Vec<u32> {
    let mut calls = pattern(slots, random);
    match random.random_range(0..10) {
        0 | 1 => calls.iter_mut().zip(pattern(slots, random)).for_each(|(calls, more)| *calls += more),
        2 | 3 => {
            let mut changes_at = 0;
            while changes_at < slots {
                let other = if random.random_bool(0.3) { vec![0; slots] } else { pattern(slots, random) };
                calls[changes_at..].copy_from_slice(&other[changes_at..]);
                changes_at += (log_uniform(0.03, 0.6, random) * slots as f64) as usize;
            }
        }
        _ => {}
    }
    calls
}

fn pattern(slots: usize, random: &mut Pcg64Mcg) -> Vec<u32> {
    match random.random_range(0..12) {
        0..6 => timer(slots, random),
        6..8 => stream(slots, random),
        8..10 => sessions(slots, random),
        _ => batches(slots, random),
    }
}

/// Generates a light load with batch jobs on top of it. A job may stall for a slot or two, and then go on.
fn batches(slots: usize, random: &mut Pcg64Mcg) -> Vec<u32> {
    let background = log_uniform(0.3, 300.0, random);
    let job = background.max(1.0) * log_uniform(3.0, 200.0, random);
    let (begins, ends) = (log_uniform(0.002, 0.05, random), log_uniform(0.02, 0.3, random));
    let stalls = sometimes(0.7, log_uniform(0.03, 0.3, random), random);
    let mut drift = Drift::new(log_uniform(0.05, 0.7, random), log_uniform(1.0, 10.0, random), random);
    let mut is_running = false;
    let slot = |_| {
        is_running ^= random.random_bool(if is_running { ends } else { begins });
        let pace = if random.random_bool(stalls) { log_uniform(0.005, 0.5, random) } else { drift.step(random).exp() };
        poisson(background + if is_running { job * pace } else { 0.0 }, random)
    };
    (0..slots).map(slot).collect()
}

fn timer(slots: usize, random: &mut Pcg64Mcg) -> Vec<u32> {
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

    let mut calls = vec![0; slots];
    let mut due = random.random_range(0.0..period);
    while due < slots as f64 {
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
fn stream(slots: usize, random: &mut Pcg64Mcg) -> Vec<u32> {
    let rate = log_uniform(0.002, 20_000.0, random);
    let (swing, phase) = (sometimes(0.6, random.random_range(0.0..1.5), random), random.random::<f64>());
    let mut drift = Drift::new(log_uniform(0.01, 1.0, random), log_uniform(1.0, 200.0, random), random);
    let spikes = sometimes(0.3, log_uniform(0.001, 0.03, random), random);
    let slot = |slot: usize| {
        let daily = swing * ((slot as f64 / SLOTS_PER_DAY + phase) * std::f64::consts::TAU).sin();
        let spike = sometimes(spikes, random.random_range(0.0..2.5), random);
        poisson(rate * (daily + drift.step(random) + spike).exp(), random)
    };
    (0..slots).map(slot).collect()
}

/// Generates periods of use with no calls between them.
fn sessions(slots: usize, random: &mut Pcg64Mcg) -> Vec<u32> {
    let (begins, ends) = (log_uniform(0.001, 0.2, random), log_uniform(0.01, 0.7, random));
    let base_rate = log_uniform(0.2, 300.0, random);
    let mut rate = 0.0;
    let slot = |_| {
        if random.random_bool(if rate > 0.0 { ends } else { begins }) {
            rate = if rate > 0.0 { 0.0 } else { base_rate * log_uniform(0.4, 2.5, random) };
        }
        poisson(rate, random)
    };
    (0..slots).map(slot).collect()
}
