//! Draws the forecaster's training examples, in all the states that a live scaler can find a function in.

use preheat_planner::{Example, Level, Past};
use preheat_traces::{Function, Trace};
use rand::RngExt;
use rand::seq::IndexedRandom;
use rand_distr::{Binomial, Distribution};
use rand_pcg::Pcg64Mcg;

use super::synthetic::{self, log_uniform};

const SYNTHETIC_FUNCTIONS: usize = 6000;
const SYNTHETIC_SHARE: f64 = 0.35;

pub(crate) struct Corpus {
    /// The sampling weight and the functions of each source. The first source is synthetic.
    sources: Vec<(f64, Vec<Series>)>,
}

/// A function's calls per slot, starting at its first call, since the scaler knows nothing about it before that.
pub(crate) struct Series {
    pub(crate) calls: Vec<u32>,
    pub(crate) levels: Vec<Level>,
    /// The minute of the trace at which the series begins.
    pub(crate) first: usize,
    /// The minute of the hour at the trace's start, or `None` if the series has no calendar.
    calendar: Option<usize>,
}

impl Series {
    fn new(mut calls: Vec<u32>, calendar: Option<usize>) -> Option<Self> {
        let first = calls.iter().position(|&calls| calls > 0)?;
        calls.drain(..first);
        let levels = calls.iter().map(|&calls| Level::of(calls)).collect();
        (calls.len() > 1).then_some(Self { calls, levels, first, calendar })
    }

    pub(crate) fn of(trace: &Trace, function: &Function) -> Option<Self> {
        let mut calls = vec![0; trace.minutes as usize];
        function.calls.iter().for_each(|&(minute, count)| calls[minute as usize] = count);
        let mut series = Self::new(calls, Some(trace.first_minute_of_hour() as usize))?;
        let gaps = trace
            .gaps
            .iter()
            .chain(&function.gaps)
            .cloned()
            .flatten()
            .filter_map(|minute| (minute as usize).checked_sub(series.first));
        gaps.for_each(|slot| series.levels[slot] = Level::GAP);
        Some(series)
    }

    pub(crate) fn minute_of_hour(&self, slot: usize) -> Option<u32> {
        self.calendar.map(|minute| ((minute + self.first + slot) % 60) as u32)
    }
}

impl Corpus {
    pub(crate) fn new(traces: &[Trace], random: &mut Pcg64Mcg) -> Self {
        let dense = |trace: &Trace| trace.functions.iter().filter_map(|f| Series::of(trace, f)).collect::<Vec<_>>();
        // A trace is weighted by the square root of its size, so that a small one is neither drowned out nor memorised.
        let real: Vec<_> = traces.iter().map(dense).map(|series| ((series.len() as f64).sqrt(), series)).collect();
        let real_weight: f64 = real.iter().map(|source| source.0).sum();
        let generated = (0..SYNTHETIC_FUNCTIONS).filter_map(|_| Series::new(synthetic::series(random), None)).collect();
        let generated = (real_weight.max(1.0) * SYNTHETIC_SHARE / (1.0 - SYNTHETIC_SHARE), generated);
        Self { sources: std::iter::once(generated).chain(real).collect() }
    }

    /// Draws one example. Returns `None` if the draw falls outside the series or its outcome is unknown.
    pub(crate) fn example(&self, random: &mut Pcg64Mcg) -> Option<Example> {
        let series = self.sources.choose_weighted(random, |source| source.0).ok()?.1.choose(random)?;
        let horizon = if random.random_bool(0.65) { 1 } else { log_uniform(2.0, 12.0, random) as usize };
        let mut open = random.random_range(0..series.calls.len());
        let mut first = 0;
        if random.random_bool(0.3) {
            // Simulate a new function, whose history begins with a recent call.
            first = (open..series.calls.len()).find(|&slot| series.calls[slot] > 0)?;
            open = first + log_uniform(8.0, 600.0, random) as usize;
        }
        let outcome = *series.levels.get(open + horizon)?;

        let mut closed = &series.levels[first..open];
        let mut with_outage = Vec::new();
        if random.random_bool(0.04) {
            with_outage.extend_from_slice(closed);
            let outage = with_outage.iter_mut().rev().skip(log_uniform(1.0, 300.0, random) as usize - 1);
            outage.take(log_uniform(1.0, 600.0, random) as usize).for_each(|level| *level = Level::GAP);
            closed = &with_outage;
        }

        let open_share: f64 = if random.random_bool(0.5) { random.random_range(0.6..1.0) } else { random.random() };
        // Real calls often bunch at one end of a slot, which a trace of counts cannot show.
        let seen_share = if random.random_bool(0.03) { f64::from(random.random_bool(open_share)) } else { open_share };
        let open_calls = Binomial::new(series.calls[open].into(), seen_share).ok()?.sample(random) as u32;
        let minute = series.minute_of_hour(open + horizon).filter(|_| random.random_bool(0.8));
        Example::new(Past { closed, open_calls, open_share: open_share as f32, horizon, minute }.inputs(), outcome)
    }
}
