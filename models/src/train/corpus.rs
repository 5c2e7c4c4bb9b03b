//! Draws the forecaster's training examples, in all the states that a live scaler can find a function in.

use std::collections::VecDeque;
use std::sync::Arc;

use preheat_bench::clock_of;
use preheat_planner::{Clock, Example, KEPT_SLOTS, Level};
use preheat_traces::Trace;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};
use rand_distr::{Binomial, Distribution};
use rand_pcg::Pcg64Mcg;
use rayon::prelude::*;

use super::series::{Member, Moment, Series};
use super::synthetic::{log_uniform, machines, people};

/// The shares of the examples that come from six weeks of synthetic fleets, and from single new synthetic functions.
const FLEET_SHARE: f64 = 0.36;
const NEW_FUNCTION_SHARE: f64 = 0.16;
const NEW_FUNCTIONS: usize = 6000;
const NEW_FUNCTION_SLOTS: usize = 3600;
/// Synthetic fleets take too much memory to be kept, so this many exist at once and the oldest are replaced.
const FLEETS: usize = 128;
const FLEETS_REPLACED: usize = 8;
/// A real trace is split into fleets of each of these sizes, so that its own fleet is not learnt by heart.
const FLEET_SIZES: [usize; 4] = [1, 6, 40, usize::MAX];

pub(crate) struct Corpus {
    /// The sampling weight and the functions of each real trace.
    real: Vec<(f64, Vec<Member>)>,
    new_functions: Vec<Member>,
    fleets: VecDeque<Vec<Member>>,
}

impl Corpus {
    pub(crate) fn new(traces: &[Trace], random: &mut Pcg64Mcg) -> Self {
        let mut split = |trace: &Trace| {
            let mut all = Vec::from_iter(trace.functions.iter().filter_map(|f| Series::of(trace, f)).map(Arc::new));
            let mut members = Vec::new();
            for size in FLEET_SIZES {
                all.shuffle(random);
                members.extend(all.chunks(size).flat_map(|fleet| Member::fleet(fleet, &clock_of(trace))));
            }
            // A trace counts by the square root of its size, so that a small one is neither drowned out nor memorised.
            ((all.len() as f64).sqrt(), members)
        };
        let real = traces.iter().map(&mut split).collect();
        let new_function = |random: &mut Pcg64Mcg| {
            let series = Series::from_calls(machines::series(NEW_FUNCTION_SLOTS, random)).map(Arc::new);
            Member::fleet(series.as_slice(), &Clock::default())
        };
        let new_functions = in_parallel(NEW_FUNCTIONS, random, new_function).concat();
        Self { real, new_functions, fleets: in_parallel(FLEETS, random, fleet).into() }
    }

    /// Draws batches of examples, and then replaces the oldest synthetic fleets.
    pub(crate) fn batches(&mut self, count: usize, size: usize, random: &mut Pcg64Mcg) -> Vec<Vec<Example>> {
        let batch =
            |random: &mut Pcg64Mcg| std::iter::repeat_with(|| self.example(random)).flatten().take(size).collect();
        let batches = in_parallel(count, random, batch);
        self.fleets.drain(..FLEETS_REPLACED);
        self.fleets.extend(in_parallel(FLEETS_REPLACED, random, fleet));
        batches
    }

    /// Draws one example. Returns `None` if the draw falls outside the series or its outcome is unknown.
    fn example(&self, random: &mut Pcg64Mcg) -> Option<Example> {
        let horizon = if random.random_bool(0.65) { 1 } else { log_uniform(2.0, 12.0, random) as usize };
        let (member, near_calls, calendar_chance) = match random.random::<f64>() {
            draw if draw < FLEET_SHARE => {
                (self.fleets[random.random_range(0..self.fleets.len())].choose(random)?, 0.6, 0.95)
            }
            draw if draw < FLEET_SHARE + NEW_FUNCTION_SHARE => (self.new_functions.choose(random)?, 0.1, 0.4),
            _ => (self.real.choose_weighted(random, |source| source.0).ok()?.1.choose(random)?, 0.15, 0.85),
        };
        let Series { levels, first, .. } = &*member.series;
        let (mut since, mut fleet_since) = (*first, 0);
        let mut open = random.random_range(since..levels.len());
        if random.random_bool(near_calls) {
            open = after_a_call(member, horizon, random)?.checked_sub(horizon).filter(|open| *open >= since)?;
        } else if random.random_bool(0.3) {
            // Simulate a new function, whose history begins with a recent call, and perhaps a new installation.
            since = (open..levels.len()).find(|&slot| levels[slot].is_active())?;
            fleet_since = if random.random_bool(0.6) { since } else { 0 };
            open = since + log_uniform(8.0, 600.0, random) as usize;
        }
        let outcome = *levels.get(open + horizon)?;

        let mut closed = &levels[since.max(open.saturating_sub(KEPT_SLOTS))..open];
        let mut with_outage = Vec::new();
        if random.random_bool(0.04) {
            with_outage.extend_from_slice(closed);
            let outage = with_outage.iter_mut().rev().skip(log_uniform(1.0, 300.0, random) as usize - 1);
            outage.take(log_uniform(1.0, 600.0, random) as usize).for_each(|level| *level = Level::GAP);
            closed = &with_outage;
        }

        let open_share: f64 = if random.random_bool(0.5) { random.random_range(0.6..1.0) } else { random.random() };
        // Real calls often bunch at one end of a slot, which a trace of counts cannot show.
        let seen_share = if random.random_bool(0.1) { f64::from(random.random_bool(open_share)) } else { open_share };
        let open_calls = Binomial::new(levels[open].calls().into(), seen_share).ok()?.sample(random) as u32;
        let has_calendar = random.random_bool(calendar_chance);
        let moment = Moment { since, fleet_since, open, open_calls, open_share, horizon, has_calendar };
        let example = Example::new(member.inputs(&moment, closed).compact(), outcome)?;
        Some(Example { wait: member.series.wait_from(open + horizon), ..example })
    }
}

/// Draws a slot some time after a call, or around the same time a day or a week after it. Slots that are drawn evenly
/// would almost never show a weekly timer. The choice depends only on the past, so it does not bias the forecast.
fn after_a_call(member: &Member, horizon: usize, random: &mut Pcg64Mcg) -> Option<usize> {
    let call = *member.series.run_starts.choose(random)? as i64;
    let days = *[0, 0, 0, 0, 1, 1, 2, 7, 7, 7].choose(random)?;
    let slot = if days == 0 {
        call + horizon as i64 + log_uniform(1.0, 2880.0, random) as i64
    } else {
        let same_time = call + days * 1440;
        let clock_change = member.clock.offset(call) - member.clock.offset(same_time);
        let away = (log_uniform(1.0, 120.0, random) as i64 - 1) * if random.random_bool(0.7) { -1 } else { 1 };
        same_time + away + if random.random_bool(0.7) { clock_change } else { 0 }
    };
    usize::try_from(slot).ok()
}

fn fleet(random: &mut Pcg64Mcg) -> Vec<Member> {
    let (clock, functions) = people::functions(random);
    Member::fleet(&Vec::from_iter(functions.into_iter().filter_map(Series::from_calls).map(Arc::new)), &clock)
}

/// Makes `count` things on all cores. Each has its own random generator, so the number of cores changes no result.
fn in_parallel<T: Send>(count: usize, random: &mut Pcg64Mcg, make: impl Fn(&mut Pcg64Mcg) -> T + Sync) -> Vec<T> {
    let generators = Vec::from_iter((0..count).map(|_| Pcg64Mcg::from_rng(random)));
    generators.into_par_iter().with_max_len(1).map(|mut random| make(&mut random)).collect()
}
