//! Simulates a function's demand as a sidecar sees it: a call counts when it ends, and shows at the next scrape.

use std::collections::VecDeque;

use preheat_core::{Demand, Duration, Slots, Time};

pub(super) struct Scrapes {
    interval: Duration,
    /// The offset of the scrapes within the interval. Prometheus spreads its targets over the interval.
    phase: Duration,
    /// The pending scrapes: when each happens, and the calls and busy time that it adds.
    pending: VecDeque<(Time, u32, Duration)>,
    /// The start, calls and busy time of the latest slot that has had any calls.
    open: (Time, u32, Duration),
    start_time: Duration,
}

impl Scrapes {
    pub(super) fn new(interval: Duration, hash: u64, start_time: Duration) -> Self {
        let interval = interval.max(Duration::from_micros(1));
        let phase = Duration::from_micros(hash % interval.as_micros());
        Self { interval, phase, pending: VecDeque::new(), open: Default::default(), start_time }
    }

    pub(super) fn call_ended(&mut self, now: Time, duration: Duration) {
        let at = (now + self.interval - self.phase).floor(self.interval) + self.phase;
        match self.pending.back_mut().filter(|scrape| scrape.0 == at) {
            Some(scrape) => *scrape = (at, scrape.1.saturating_add(1), scrape.2 + duration),
            None => self.pending.push_back((at, 1, duration)),
        }
    }

    /// Returns a demand record for each scrape before `until`. A later record of a slot replaces an earlier one. Within
    /// a slot, a sidecar queries every five seconds, half a second late.
    pub(super) fn take(&mut self, until: Time, slots: Slots) -> Vec<(Time, Demand)> {
        let until = if until == until.floor(slots.length) {
            until
        } else {
            (until - slots.length / 120).floor(slots.length / 12)
        };
        let mut records = Vec::new();
        while let Some((at, calls, busy)) = self.pending.pop_front_if(|scrape| scrape.0 < until) {
            let start = at.floor(slots.length);
            let (_, earlier_calls, earlier_busy) = Some(self.open).filter(|open| open.0 == start).unwrap_or_default();
            self.open = (start, earlier_calls.saturating_add(calls), earlier_busy + busy);
            records.push((
                start,
                Demand { start_time: self.start_time, ..Demand::from_counters(self.open.1, self.open.2, slots) },
            ));
        }
        records
    }
}
