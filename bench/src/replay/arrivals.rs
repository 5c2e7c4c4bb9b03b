//! Generates a function's individual calls. Logged calls keep their times, and counts are spread over their minute.

use std::hash::Hasher;

use preheat_core::{Duration, Time};
use preheat_traces::{Durations, Function, LoggedCall, hasher};
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64Mcg;

use super::ReplayModel;

/// A function's calls in order of time. They depend only on the seed, the function's name and the minute, so every
/// policy gets the same calls, and changing one minute does not affect another.
pub(crate) struct Arrivals<'a> {
    function: &'a Function,
    model: &'a ReplayModel,
    minutes: std::slice::Iter<'a, (u32, u32)>,
    minute_starts: Time,
    duration: Duration,
    /// The distribution to draw durations from. `None` if durations are not drawn.
    percentiles: Option<&'a Durations>,
    /// The arrival times in microseconds into the minute, in reverse order so that the next call is last.
    offsets: Vec<u32>,
    /// This minute's calls that are still to come, if a log has them.
    logged: &'a [LoggedCall],
    random: Pcg64Mcg,
}

impl<'a> Arrivals<'a> {
    pub(crate) fn new(function: &'a Function, model: &'a ReplayModel) -> Self {
        let mut arrivals = Self {
            function,
            model,
            minutes: function.calls.iter(),
            minute_starts: Time::ZERO,
            duration: Duration::ZERO,
            percentiles: None,
            offsets: Vec::new(),
            logged: &[],
            random: Pcg64Mcg::seed_from_u64(0),
        };
        arrivals.refill();
        arrivals
    }

    pub(crate) fn next_at(&self) -> Time {
        self.offsets.last().map_or(Time::NEVER, |&offset| self.minute_starts + Duration::from_micros(offset.into()))
    }

    /// Moves past the next call, and returns how long it takes.
    pub(crate) fn take(&mut self) -> Duration {
        let own = self.logged.split_off_first().and_then(|call| call.duration);
        let own = own.or_else(|| self.percentiles.map(|durations| draw(durations, self.random.random())));
        let duration = own.map_or(self.duration, |duration| self.model.sped_up(duration));
        self.offsets.pop();
        if self.offsets.is_empty() {
            self.refill();
        }
        duration
    }

    fn refill(&mut self) {
        let Some(&(minute, calls)) = self.minutes.find(|minute| minute.1 > 0) else { return };
        let mut seed = hasher(&self.function.name);
        seed.write(&self.model.seed.to_le_bytes());
        seed.write(&minute.to_le_bytes());
        self.random = Pcg64Mcg::seed_from_u64(seed.finish());
        self.minute_starts = self.model.slots().start(minute.into());
        self.duration = self.model.duration_of(self.function, minute);
        self.percentiles = self.function.durations_at(minute).filter(|_| self.model.draw_durations);

        let minute_micros = Duration::MINUTE.as_micros();
        self.logged = self.function.logged_in(minute);
        if self.logged.is_empty() {
            self.offsets.extend((0..calls).map(|_| self.random.random_range(0..minute_micros as u32)));
            self.offsets.sort_unstable_by(|a, b| b.cmp(a));
        } else {
            self.offsets.extend(self.logged.iter().rev().map(|call| (call.arrived.as_micros() % minute_micros) as u32));
        }
        if self.model.speed > 1 {
            self.offsets.iter_mut().for_each(|offset| *offset /= self.model.speed);
        }
    }
}

/// Returns the duration at this quantile of the distribution, interpolating linearly between the percentiles.
fn draw(durations: &Durations, share: f64) -> Duration {
    let (below, above) = durations.percentiles.split_at(durations.percentiles.partition_point(|p| p.0 <= share));
    match (below.last(), above.first()) {
        (Some(low), Some(high)) => {
            low.1 + Duration::from_secs_f64((high.1 - low.1).as_secs_f64() * (share - low.0) / (high.0 - low.0))
        }
        (Some(only), None) | (None, Some(only)) => only.1,
        (None, None) => durations.average,
    }
}
