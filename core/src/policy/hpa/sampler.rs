//! What stands for CPU use: the share of the ready instances' places that calls have filled.
//!
//! Like CPU use, it cannot exceed 100% however long the queue is.

use super::rule::Pods;
use crate::{Duration, Load, Time};

pub(crate) const SYNC_PERIOD: Duration = Duration::from_secs(15);

#[derive(Default)]
pub(crate) struct Sampler {
    pub(crate) next_sync: Time,
    synced: Time,
    through: Time,
    /// Since the last event.
    levels: Counts,
    /// Over the period so far, in microseconds.
    sums: Counts,
    ready: u32,
    /// The fewest ready instances in the period: only these have a sample for all of it.
    ready_throughout: u32,
}

#[derive(Clone, Copy, Default)]
struct Counts {
    filled: u64,
    places: u64,
    in_flight: u64,
}

/// One sync period.
#[derive(Clone, Copy)]
pub(crate) struct Sample {
    pub(crate) percent: u32,
    pub(crate) calls_in_flight: f64,
    pub(crate) ready: u32,
    measured: u32,
}

impl Sample {
    pub(crate) fn pods(self, replicas: u32) -> Pods {
        let ready = self.ready.min(replicas);
        let measured = self.measured.min(ready);
        Pods { measured, percent: self.percent, missing: ready - measured, unready: replicas - ready }
    }
}

impl Sampler {
    /// Returns a sample when a sync is due.
    pub(crate) fn observe(&mut self, now: Time, load: &Load<'_>) -> Option<Sample> {
        let elapsed = (now - std::mem::replace(&mut self.through, now)).min(SYNC_PERIOD).as_micros();
        self.sums.filled += self.levels.filled * elapsed;
        self.sums.places = self.sums.places.saturating_add(self.levels.places.saturating_mul(elapsed));
        self.sums.in_flight += self.levels.in_flight * elapsed;

        let places = u64::from(load.ready) * u64::from(load.settings.nominal_concurrency());
        self.levels = Counts { filled: load.running.into(), places, in_flight: (load.running + load.waiting).into() };
        self.ready = load.ready;
        self.ready_throughout = if now == self.synced { load.ready } else { self.ready_throughout.min(load.ready) };
        (now >= self.next_sync).then(|| self.sync(now))
    }

    fn sync(&mut self, now: Time) -> Sample {
        let Counts { filled, places, in_flight } = std::mem::take(&mut self.sums);
        (self.synced, self.next_sync) = (now, now.floor(SYNC_PERIOD) + SYNC_PERIOD);
        Sample {
            percent: (filled * 100).checked_div(places).map_or(0, |percent| percent.min(100) as u32),
            calls_in_flight: Duration::from_micros(in_flight).ratio(SYNC_PERIOD),
            ready: self.ready,
            measured: std::mem::replace(&mut self.ready_throughout, self.ready),
        }
    }

    /// Whether the period has had no call, so that its sync can be skipped.
    pub(crate) fn is_quiet(&self) -> bool {
        self.sums.in_flight + self.levels.in_flight == 0
    }
}
