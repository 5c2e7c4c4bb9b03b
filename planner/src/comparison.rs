//! Plays a function's demand through two simulated pools, of which only one gets the plans.
//! Both pools get the same calls.

use preheat_core::{Demand, Duration, Plan, Settings, Simulator, Slots, Time};
use rand::SeedableRng;
use rand_pcg::Pcg64Mcg;

use crate::profile::Profile;
use crate::queueing::MAX_INSTANCES;
use crate::slot_calls::{SlotCalls, SlotResult, random_arrivals};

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
        let arrivals = random_arrivals(from, self.slots, demand, duration, &mut self.random);
        let weight = f64::from(demand.arrivals.max(1)) / arrivals.len().max(1) as f64;
        let duration = Duration::from_secs_f64(duration.as_secs_f64() * weight);
        let (slo, until) = (self.with_plans.pool().settings().slo, from + self.slots.length);
        let calls = SlotCalls::new(&arrivals, duration, weight, slo);

        [&mut self.without_plans, &mut self.with_plans].map(|simulator| {
            simulator.start_time =
                if demand.start_time > Duration::ZERO { demand.start_time } else { profile.start_time() };
            simulator.resume_time = profile.resume_time();
            simulator.parked_share = simulator.pool().settings().priced_memory(&profile.measured).parked_share;
            let mut calls = calls;
            // A gap before the slot passes without calls, and is not counted.
            if simulator.now() < from {
                simulator.run_until(from, &mut SlotCalls::new(&[], duration, weight, slo));
            }
            let before = simulator.pool().usage(from);
            simulator.run_until(until, &mut calls);
            simulator.pool().take_demand(until).for_each(drop);
            SlotResult { usage: simulator.pool().usage(until) - before, ..calls.result }
        })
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
