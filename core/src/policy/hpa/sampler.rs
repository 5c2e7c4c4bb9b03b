//! Samples utilisation in place of CPU use. Utilisation is the share of the ready instances' capacity that calls fill.
//!
//! Like CPU use, it cannot exceed 100% however long the queue is.

use super::rule::Pods;
use crate::{Duration, Load, Time};

pub(crate) const SYNC_PERIOD: Duration = Duration::from_secs(15);

#[derive(Default)]
pub(crate) struct Sampler {
    pub(crate) next_sync: Time,
    synced: Time,
    counted_until: Time,
    /// The values that have held since the last event.
    levels: Counts,
    /// The levels integrated over the current period, with time in microseconds.
    sums: Counts,
    ready: u32,
    /// The lowest number of ready instances in the period. Only that many have a sample for the whole period.
    ready_throughout: u32,
}

#[derive(Clone, Copy, Default)]
struct Counts {
    filled: u64,
    capacity: u64,
    in_flight: u64,
}

/// The measurements of one sync period.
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
        let elapsed = (now - std::mem::replace(&mut self.counted_until, now)).min(SYNC_PERIOD).as_micros();
        self.sums.filled += self.levels.filled * elapsed;
        self.sums.capacity = self.sums.capacity.saturating_add(self.levels.capacity.saturating_mul(elapsed));
        self.sums.in_flight += self.levels.in_flight * elapsed;

        let capacity = u64::from(load.ready) * u64::from(load.settings.nominal_concurrency());
        self.levels = Counts { filled: load.running.into(), capacity, in_flight: (load.running + load.waiting).into() };
        self.ready = load.ready;
        self.ready_throughout = if now == self.synced { load.ready } else { self.ready_throughout.min(load.ready) };
        (now >= self.next_sync).then(|| self.sync(now))
    }

    fn sync(&mut self, now: Time) -> Sample {
        let Counts { filled, capacity, in_flight } = std::mem::take(&mut self.sums);
        (self.synced, self.next_sync) = (now, now.floor(SYNC_PERIOD) + SYNC_PERIOD);
        Sample {
            percent: (filled * 100).checked_div(capacity).map_or(0, |percent| percent.min(100) as u32),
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
