//! Plays a function's demand through two simulated pools, of which only one gets the plans.
//!
//! Demand records hold counts and not single calls, so the calls are generated. Both pools get the same calls.

use preheat_core::{Demand, Duration, Event, InstanceTime, Plan, Scenario, Settings, Simulator, Slots, Time};
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64Mcg;

use crate::profile::Profile;
use crate::queueing::MAX_INSTANCES;

/// A slot with more calls than this is played with fewer and longer calls, which keeps its load.
const MAX_CALLS: u32 = 5000;
/// After a longer gap in the demand, the simulated pools no longer resemble the real one.
const MAX_GAP_SLOTS: u64 = 60;

pub(crate) struct Comparison {
    without_plans: Simulator,
    with_plans: Simulator,
    slots: Slots,
    /// The mean time from a call's arrival until it is counted. It is zero unless demand comes from scrapes.
    delay: Duration,
    random: Pcg64Mcg,
}

/// What happened in one pool during one slot.
#[derive(Clone, Copy, Default)]
pub(crate) struct SlotResult {
    pub(crate) usage: InstanceTime,
    pub(crate) starts: u64,
    pub(crate) cold_starts: u64,
    pub(crate) late_calls: f64,
    pub(crate) wait_seconds: f64,
}

#[derive(Clone, Copy)]
struct SlotCalls<'a> {
    /// The calls that are still to come, in order.
    arrivals: &'a [Time],
    duration: Duration,
    /// The number of real calls that each simulated call stands for.
    weight: f64,
    slo: Duration,
    result: SlotResult,
}

impl Comparison {
    /// Creates two empty pools, whose first slot begins at `slot_start`.
    pub(crate) fn new(function: &str, settings: &Settings, slots: Slots, slot_start: Time) -> Self {
        let delay = settings.policy.platform_timing().map_or(Duration::ZERO, |timing| timing.lag / 2);
        let pool =
            || Simulator::new(slot_start - delay, simulated(without_prewarming(settings)), slots, Duration::ZERO);
        let seed = function.bytes().fold(0, |seed: u64, byte| seed.rotate_left(7) ^ u64::from(byte));
        Self { without_plans: pool(), with_plans: pool(), slots, delay, random: Pcg64Mcg::seed_from_u64(seed) }
    }

    /// Applies the function's current settings and its latest plan. `plan` is `None` during a fallback to keep-alive.
    pub(crate) fn advise(&mut self, settings: &Settings, plan: Option<Plan>, arrives: Time) {
        let without_plans = without_prewarming(settings);
        let with_plans = match plan {
            // On another platform, the saving comes from dropping the scale-down delay and the minimum.
            Some(_) => Settings { policy: settings.policy.without_delay(), ..settings.clone() },
            None => without_plans.clone(),
        };
        for (simulator, settings) in [(&mut self.without_plans, without_plans), (&mut self.with_plans, with_plans)] {
            let (now, settings) = (simulator.now(), simulated(settings));
            if *simulator.pool().settings() != settings {
                simulator.pool().reconfigure(now, settings);
            }
        }
        if let Some(plan) = plan {
            self.with_plans.send(arrives, plan);
        }
    }

    /// Whether so much time has passed before this slot that the comparison must begin again.
    pub(crate) fn is_stale(&self, slot_start: Time) -> bool {
        slot_start - self.delay - self.with_plans.now() > self.slots.length * MAX_GAP_SLOTS
    }

    /// Plays one slot, and returns the results without plans and with them.
    pub(crate) fn play(&mut self, slot_start: Time, demand: &Demand, profile: &Profile) -> [SlotResult; 2] {
        let from = (slot_start - self.delay).max(self.with_plans.now());
        let have_ended = demand.finished >= demand.arrivals.max(1);
        let duration =
            if have_ended { demand.busy / demand.finished.into() } else { Duration::from_secs_f64(profile.duration()) };
        let arrivals = self.arrivals(from, demand, duration);
        let weight = f64::from(demand.arrivals.max(1)) / arrivals.len().max(1) as f64;
        let duration = Duration::from_secs_f64(duration.as_secs_f64() * weight);
        let (slo, until) = (self.with_plans.pool().settings().slo, from + self.slots.length);
        let calls = SlotCalls { arrivals: &arrivals, duration, weight, slo, result: SlotResult::default() };

        [&mut self.without_plans, &mut self.with_plans].map(|simulator| {
            simulator.start_time =
                if demand.start_time > Duration::ZERO { demand.start_time } else { profile.start_time() };
            let mut calls = calls;
            // A gap before the slot passes without calls, and is not counted.
            if simulator.now() < from {
                simulator.run_until(from, &mut SlotCalls { arrivals: &[], ..calls });
            }
            let before = simulator.pool().usage(from);
            simulator.run_until(until, &mut calls);
            simulator.pool().take_demand(until).for_each(drop);
            SlotResult { usage: simulator.pool().usage(until) - before, ..calls.result }
        })
    }

    /// Generates random arrival times. If chance cannot explain the slot's peak, that many calls arrive together.
    fn arrivals(&mut self, from: Time, demand: &Demand, duration: Duration) -> Vec<Time> {
        let load = f64::from(demand.arrivals) * duration.ratio(self.slots.length);
        // This threshold is lower than the planner's, since even two calls together need a second instance.
        let together = if f64::from(demand.peak) > load + 5.0 * load.sqrt() + 1.0 { demand.peak } else { 0 };
        let mut moment = || from + Duration::from_micros(self.random.random_range(0..self.slots.length.as_micros()));
        let burst = moment();
        let calls = 0..demand.arrivals.min(MAX_CALLS);
        let mut arrivals = Vec::from_iter(calls.map(|call| if call < together { burst } else { moment() }));
        arrivals.sort_unstable();
        arrivals
    }
}

/// Without Preheat, a service on another platform has that platform's minimum and no `min` or schedule from Preheat.
fn without_prewarming(settings: &Settings) -> Settings {
    match settings.policy.platform_timing() {
        Some(_) => Settings { min: settings.platform_min.unwrap_or(0), schedule: None, ..settings.clone() },
        None => settings.clone(),
    }
}

/// The gateway's limits do not apply to a service on another platform.
fn simulated(settings: Settings) -> Settings {
    let Some(timing) = settings.policy.platform_timing() else { return settings };
    let (queue, queue_timeout, start_timeout) = (u32::MAX, Duration::FOREVER, Duration::FOREVER);
    Settings { max: MAX_INSTANCES, idle: timing.keep_alive, queue, queue_timeout, start_timeout, ..settings }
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
            Event::Arrived | Event::Finished(_) | Event::Stopped(_) => {}
        }
    }
}
