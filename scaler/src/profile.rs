//! What demand records tell of a function besides its counts.

use std::collections::VecDeque;

use preheat_core::{Demand, Span};

const REMEMBERED_STARTS: usize = 8;
/// Per active slot, so that rarely called functions keep what is known of them.
const MEMORY: f64 = 0.9;

#[derive(Default)]
pub(crate) struct Profile {
    busy_seconds: f64,
    finished: f64,
    arrivals: f64,
    arrivals_in_bursts: f64,
    start_times: VecDeque<Span>,
}

impl Profile {
    pub(crate) fn observe(&mut self, demand: &Demand, slot: Span) {
        if demand.finished > 0 {
            self.busy_seconds *= MEMORY;
            self.finished *= MEMORY;
        }
        self.busy_seconds += demand.busy.as_secs_f64();
        self.finished += f64::from(demand.finished);

        if demand.arrivals > 0 {
            self.arrivals = self.arrivals * MEMORY + f64::from(demand.arrivals);
            self.arrivals_in_bursts = self.arrivals_in_bursts * MEMORY + self.burst(demand, slot);
        }
        if demand.start_time > Span::ZERO {
            self.start_times.truncate(REMEMBERED_STARTS - 1);
            self.start_times.push_front(demand.start_time);
        }
    }

    /// The slot's peak, if calls spread at random would hardly have reached it.
    fn burst(&self, demand: &Demand, slot: Span) -> f64 {
        let share_of_slot = self.duration() / slot.as_secs_f64();
        let load = f64::from(demand.arrivals) * share_of_slot;
        let by_chance = load + 5.0 * load.sqrt() + 2.0;
        Some(f64::from(demand.peak)).filter(|&peak| peak > by_chance && share_of_slot < 1.0).unwrap_or(0.0)
    }

    pub(crate) fn burstiness(&self) -> f64 {
        (self.arrivals_in_bursts / self.arrivals.max(1.0)).min(1.0)
    }

    /// Seconds per call.
    pub(crate) fn duration(&self) -> f64 {
        (self.busy_seconds / self.finished.max(1.0)).max(0.001)
    }

    /// The median of recent starts.
    pub(crate) fn start_time(&self) -> Span {
        self.start_time_quantile(2)
    }

    /// How long before a slot its instances are started: a slow start, and as much again as starts vary.
    pub(crate) fn lead(&self) -> Span {
        let slow = self.start_time_quantile(3);
        let quick = self.start_time_quantile(1);
        // Capped, or one very slow start would keep the function warm for good, and so never be corrected.
        (slow + (slow - quick)).min(quick * 2) + Span::from_millis(100)
    }

    fn start_time_quantile(&self, quarters: usize) -> Span {
        let mut sorted = [Span::FOREVER; REMEMBERED_STARTS];
        sorted.iter_mut().zip(&self.start_times).for_each(|(place, time)| *place = *time);
        sorted.sort_unstable();
        if self.start_times.is_empty() { Span::SECOND } else { sorted[self.start_times.len() * quarters / 4] }
    }
}

#[test]
fn the_lead_allows_for_starts_that_vary_but_not_for_one_outlier() {
    for (starts, lead) in [([2000, 2000], 2100), ([2000, 2300], 2700), ([2000, 50_000], 4100)] {
        let mut profile = Profile::default();
        for start_time in starts.map(Span::from_millis) {
            profile.observe(&Demand { start_time, ..Demand::default() }, Span::MINUTE);
        }
        assert_eq!(profile.lead(), Span::from_millis(lead));
    }
}
