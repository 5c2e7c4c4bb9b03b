//! Spreads each minute's calls over the minute.

use std::hash::Hasher;

use preheat_core::{Span, Time};
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64Mcg;

use super::ReplayModel;
use crate::Function;
use crate::trace::Durations;

/// A function's calls in order of time. They depend on the seed, its name and the minute alone, so
/// every policy meets the same calls, and changing one minute moves no other.
pub(super) struct Arrivals<'a> {
    function: &'a Function,
    model: &'a ReplayModel,
    minutes: std::slice::Iter<'a, (u32, u32)>,
    minute_starts: Time,
    durations: Option<&'a Durations>,
    /// Microseconds into the minute, the next call last.
    offsets: Vec<u32>,
    random: Pcg64Mcg,
}

impl<'a> Arrivals<'a> {
    pub(super) fn new(function: &'a Function, model: &'a ReplayModel) -> Self {
        let mut arrivals = Self {
            function,
            model,
            minutes: function.calls.iter(),
            minute_starts: Time::ZERO,
            durations: None,
            offsets: Vec::new(),
            random: Pcg64Mcg::seed_from_u64(0),
        };
        arrivals.refill();
        arrivals
    }

    pub(super) fn next_at(&self) -> Time {
        self.offsets.last().map_or(Time::NEVER, |&offset| self.minute_starts + Span::from_micros(offset.into()))
    }

    /// Moves past the next call, and returns how long it takes.
    pub(super) fn take(&mut self) -> Span {
        let duration = match self.durations {
            Some(durations) if self.model.draw_durations => draw(durations, self.random.random()),
            Some(durations) => durations.average,
            None => self.model.duration.max(Span::from_millis(1)),
        };
        self.offsets.pop();
        self.refill();
        duration
    }

    fn refill(&mut self) {
        while self.offsets.is_empty()
            && let Some(&(minute, calls)) = self.minutes.next()
        {
            let mut seed = hasher(&self.function.name);
            seed.write(&self.model.seed.to_le_bytes());
            seed.write(&minute.to_le_bytes());
            self.random = Pcg64Mcg::seed_from_u64(seed.finish());
            self.minute_starts = Time::ZERO + Span::MINUTE * minute.into();
            self.durations = self.function.durations_at(minute);
            self.offsets.extend((0..calls).map(|_| self.random.random_range(0..Span::MINUTE.as_micros() as u32)));
            self.offsets.sort_unstable_by(|a, b| b.cmp(a));
        }
    }
}

/// A hash that is the same on every machine and in every release, begun with a function's name.
pub(super) fn hasher(name: &str) -> fnv::FnvHasher {
    let mut hasher = fnv::FnvHasher::default();
    hasher.write(name.as_bytes());
    hasher
}

/// The duration at this share of the distribution, with straight lines between the percentiles.
fn draw(durations: &Durations, share: f64) -> Span {
    let (below, above) = durations.percentiles.split_at(durations.percentiles.partition_point(|p| p.0 <= share));
    match (below.last(), above.first()) {
        (Some(low), Some(high)) => {
            low.1 + Span::from_secs_f64((high.1 - low.1).as_secs_f64() * (share - low.0) / (high.0 - low.0))
        }
        (Some(only), None) | (None, Some(only)) => only.1,
        (None, None) => durations.average,
    }
}
