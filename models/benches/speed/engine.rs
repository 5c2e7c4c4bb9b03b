//! Times the replay under keep-alive against a minimal loop that simulates only that policy.

use std::collections::VecDeque;

use anyhow::Result;
use preheat_bench::{Replay, ReplayModel};
use preheat_core::PolicySpec;
use preheat_traces::{Function, Trace};
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64Mcg;

use crate::{on_one_core, timed, traffic};

const SECOND: u64 = 1_000_000;

pub(crate) fn measure() -> Result<()> {
    let trace = traffic(1000, 1440);
    let replay =
        |trace: &Trace| timed(|| Replay::new(trace, &ReplayModel::default()).run(PolicySpec::KEEP_ALIVE, None));
    let (outcome, alone) = on_one_core(|| replay(&trace))?;
    let (starts, bare) = timed(|| trace.functions.iter().map(bare_keep_alive).sum::<u64>());
    let figures = outcome?.total;
    let millions = figures.calls as f64 / 1e6;
    println!("{millions:.1} M calls under keep-alive, on one core:");
    println!("  the replay   {:5.1} M calls a second, {} starts", millions / alone, figures.starts);
    println!("  a bare loop  {:5.1} M calls a second, {starts} starts; ratio {:.2}", millions / bare, bare / alone);
    println!("  on all {} cores it is {:.2} times as fast", rayon::current_num_threads(), alone / replay(&trace).1);

    let spread = Trace { minutes: trace.minutes * 100, ..trace.clone() };
    println!("  with 99 idle days added it takes {:.2} times as long", on_one_core(|| replay(&spread))?.1 / alone);
    Ok(())
}

/// Counts the starts for calls of one second. A call waits for the instance that it starts.
fn bare_keep_alive(function: &Function) -> u64 {
    let mut random = Pcg64Mcg::seed_from_u64(function.calls.len() as u64);
    let (mut starts, mut arrivals) = (0, Vec::new());
    let (mut busy_until, mut free_since) = (VecDeque::<u64>::new(), VecDeque::<u64>::new());
    for &(minute, calls) in &function.calls {
        arrivals.extend((0..calls).map(|_| u64::from(minute) * 60 * SECOND + random.random_range(0..60 * SECOND)));
        arrivals.sort_unstable();
        for now in arrivals.drain(..) {
            free_since.extend(std::iter::from_fn(|| busy_until.pop_front_if(|until| *until <= now)));
            let is_cold = free_since.pop_back().is_none_or(|since| since + 600 * SECOND <= now);
            starts += u64::from(is_cold);
            let ends = now + if is_cold { 16 * SECOND } else { SECOND };
            busy_until.insert(busy_until.partition_point(|until| *until <= ends), ends);
        }
    }
    starts
}
