//! Counts what happens to one function's calls and instances within the scored window.

use std::ops::Range;

use preheat_core::{Duration, InstanceTime, Lease, Memory, Prices, Settings, Slots, Time};
use preheat_planner::late_price;

use super::{Figures, Interval};

pub(super) struct Tally {
    settings: Settings,
    slots: Slots,
    scored: Range<Time>,
    figures: Figures,
    waited: Duration,
    minute: Minute,
    pub(super) timeline: Vec<Interval>,
    /// The number of calls and the usage at the first edge and at the latest edge.
    at_edges: Option<[(u64, InstanceTime); 2]>,
    intervals_done: usize,
}

/// The minute being counted. Calls are dispatched in order of arrival, so only one minute is ever open.
#[derive(Default)]
struct Minute {
    ends: Time,
    calls: u64,
    late: u64,
}

impl Tally {
    pub(super) fn new(settings: Settings, slots: Slots, edges: &[Time]) -> Self {
        Self {
            settings,
            slots,
            scored: edges[0]..edges[edges.len() - 1],
            figures: Figures::default(),
            waited: Duration::ZERO,
            minute: Minute::default(),
            timeline: vec![Interval::default(); edges.len() - 1],
            at_edges: None,
            intervals_done: 0,
        }
    }

    pub(super) fn arrived(&mut self, at: Time) {
        self.figures.calls += u64::from(self.scored.contains(&at));
    }

    pub(super) fn refused(&mut self, arrived: Time) {
        self.figures.refused_calls += u64::from(self.scored.contains(&arrived));
        self.figures.late_calls += u64::from(self.scored.contains(&arrived));
    }

    pub(super) fn started(&mut self, at: Time) {
        self.figures.starts += u64::from(self.scored.contains(&at));
    }

    pub(super) fn resumed(&mut self, at: Time) {
        self.figures.resumes += u64::from(self.scored.contains(&at));
    }

    pub(super) fn dispatched(&mut self, lease: &Lease) {
        if !self.scored.contains(&lease.arrived) {
            return;
        }
        if lease.arrived >= self.minute.ends {
            self.close_minute();
            self.minute.ends = lease.arrived.floor(self.slots.length) + self.slots.length;
        }
        let wait = lease.dispatched - lease.arrived;
        self.waited += wait;
        self.minute.calls += 1;
        if wait > self.settings.slo {
            self.minute.late += 1;
            self.figures.cold_starts += u64::from(lease.cold_wait > self.settings.slo);
        }
    }

    fn close_minute(&mut self) {
        let Minute { calls, late, .. } = std::mem::take(&mut self.minute);
        self.figures.active_minutes += u64::from(calls > 0);
        self.figures.late_calls += late;
        self.figures.violating_minutes += u64::from(late * 20 > calls);
    }

    /// Closes the current interval at the next edge. `usage` is the total instance time so far.
    pub(super) fn edge(&mut self, usage: InstanceTime) {
        let now = (self.figures.calls, usage);
        let Some([_, latest]) = &mut self.at_edges else { return self.at_edges = Some([now; 2]) };
        let (calls_before, usage_before) = std::mem::replace(latest, now);
        let (interval, used) = (&mut self.timeline[self.intervals_done], usage - usage_before);
        interval.calls = (now.0 - calls_before) as f32;
        interval.instance_seconds = (used.busy + used.idle).as_secs_f64() as f32;
        self.intervals_done += 1;
    }

    /// Returns the figures. Money and time are scaled back to the trace's own speed.
    pub(super) fn figures(&mut self, prices: Prices, parked_share: f64) -> Figures {
        self.close_minute();
        let usage = self.at_edges.map_or(InstanceTime::default(), |[first, last]| last.1 - first.1);
        let speed = Duration::MINUTE.ratio(self.slots.length);
        let (cost_usd, idle_usd) =
            prices.total_and_idle_cost(usage, Memory { mb: self.settings.nominal_memory_mb(), parked_share });
        let Figures { calls, late_calls, active_minutes, .. } = self.figures;
        let mean_calls = calls.max(1) as f64 / active_minutes.max(1) as f64;
        Figures {
            idle_usd: idle_usd * speed,
            cost_usd: cost_usd * speed,
            late_usd: late_calls as f64 * late_price(&self.settings, self.slots, mean_calls) * speed,
            wait_seconds: self.waited.as_secs_f64() * speed,
            ..self.figures
        }
    }
}
