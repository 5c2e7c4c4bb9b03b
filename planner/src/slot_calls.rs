//! Turns a slot's demand back into single calls for a simulated pool. Demand records hold only counts.

use preheat_core::{Demand, Duration, Event, InstanceTime, Scenario, Slots, Time};
use rand::RngExt;
use rand_pcg::Pcg64Mcg;

use crate::queueing::QueueingModel;

/// A slot with more calls than this is played with fewer and longer calls, which keeps its load.
pub(crate) const MAX_CALLS: u32 = 5000;

/// What happened in one pool during one slot.
#[derive(Clone, Copy, Default)]
pub(crate) struct SlotResult {
    pub(crate) usage: InstanceTime,
    pub(crate) starts: u64,
    pub(crate) cold_starts: u64,
    pub(crate) late_calls: f64,
    pub(crate) wait_seconds: f64,
}

/// The calls of one slot, and what has happened to them so far.
#[derive(Clone, Copy)]
pub(crate) struct SlotCalls<'a> {
    /// The calls that are still to come, in order.
    arrivals: &'a [Time],
    duration: Duration,
    /// The number of real calls that each simulated call stands for.
    weight: f64,
    slo: Duration,
    pub(crate) result: SlotResult,
}

impl SlotResult {
    /// The late calls as the planner prices them, so a cold start counts even if it is too short to make a call late.
    pub(crate) fn priced_late_calls(&self, model: &QueueingModel) -> f64 {
        self.late_calls.max(self.cold_starts as f64 * model.severity())
    }
}

impl<'a> SlotCalls<'a> {
    pub(crate) fn new(arrivals: &'a [Time], duration: Duration, weight: f64, slo: Duration) -> Self {
        Self { arrivals, duration, weight, slo, result: SlotResult::default() }
    }
}

/// Generates random arrival times. If chance cannot explain the slot's peak, that many calls arrive together.
pub(crate) fn random_arrivals(
    from: Time,
    slots: Slots,
    demand: &Demand,
    duration: Duration,
    random: &mut Pcg64Mcg,
) -> Vec<Time> {
    let load = f64::from(demand.arrivals) * duration.ratio(slots.length);
    // This threshold is lower than the planner's, since even two calls together need a second instance.
    let together = if f64::from(demand.peak) > load + 5.0 * load.sqrt() + 1.0 { demand.peak } else { 0 };
    let mut moment = || from + Duration::from_micros(random.random_range(0..slots.length.as_micros()));
    let burst = moment();
    let calls = 0..demand.arrivals.min(MAX_CALLS);
    let mut arrivals = Vec::from_iter(calls.map(|call| if call < together { burst } else { moment() }));
    arrivals.sort_unstable();
    arrivals
}

impl Scenario for SlotCalls<'_> {
    fn next_arrival(&self) -> Time {
        self.arrivals.first().copied().unwrap_or(Time::NEVER)
    }

    fn take_call(&mut self) -> Duration {
        self.arrivals = &self.arrivals[1..];
        self.duration
    }

    #[inline(always)]
    fn record(&mut self, _: Time, event: Event<'_>) {
        match event {
            Event::Dispatched(lease, _) => {
                let wait = lease.dispatched - lease.arrived;
                self.result.wait_seconds += wait.as_secs_f64() * self.weight;
                self.result.late_calls += if wait > self.slo { self.weight } else { 0.0 };
                self.result.cold_starts += u64::from(lease.cold_wait > Duration::ZERO);
            }
            Event::Refused(_) => self.result.late_calls += self.weight,
            Event::Started(..) => self.result.starts += 1,
            Event::Arrived | Event::Finished(_) | Event::Parked(_) | Event::Resumed(_) | Event::Stopped(_) => {}
        }
    }
}
