//! Follows the scaler's plan, and adds instances whenever waiting calls need more than the plan provides.

use super::spec::PolicyKind;
use super::{PolicySpec, TimedCount};
use crate::{Decision, Duration, Load, Parking, Policy, Reason, ScaleDown, Slots, Time};

/// A pool that grew because calls queued keeps that size for this many slots. The forecast has just proved wrong, and
/// needs a few slots to catch up.
const SURPRISE_SLOTS: u64 = 5;
/// Starting an instance for each waiting call clears a surge in about √(start time × duration). The pool aims for this
/// fraction of that time, because the measured arrival rate lags behind the real one.
const SURGE_CLEARING_FACTOR: f64 = 0.7;

impl PolicySpec {
    /// Follows the scaler's forecast, as corrected by the DQN.
    pub const HPRL_CAS: Self = Self::new(&HPRL_CAS);
    /// Follows the scaler's forecast without the DQN.
    pub const FORECAST: Self = Self::new(&FORECAST);
    /// The paper's first ablation, which sizes the pool for the mean forecast.
    pub const LSTM: Self = Self::new(&LSTM);
    /// The paper's second ablation, a DQN with no forecast.
    pub const DQN: Self = Self::new(&DQN);
    /// Follows a plan that was made from the true number of calls in every slot.
    pub const ORACLE: Self = Self::new(&ORACLE);
}

// These policies differ only in how their plans are made. The pool follows all of them in the same way.
const HPRL_CAS: PolicyKind = PolicyKind { runs_live: true, ..PlanPolicy::kind("hprl-cas") };
const FORECAST: PolicyKind = PolicyKind { runs_live: true, ..PlanPolicy::kind("forecast") };
const LSTM: PolicyKind = PlanPolicy::kind("lstm");
const DQN: PolicyKind = PlanPolicy::kind("dqn");
const ORACLE: PolicyKind = PolicyKind { needs_scaler: false, ..PlanPolicy::kind("oracle") };

inventory::submit!(HPRL_CAS);
inventory::submit!(FORECAST);
inventory::submit!(LSTM);
inventory::submit!(DQN);
inventory::submit!(ORACLE);

/// A policy whose target is the largest of three counts: the busy instances, the instances that waiting
/// calls need, and the plan's count.
struct PlanPolicy {
    slots: Slots,
    surprise: TimedCount,
    last_planned: TimedCount,
    /// The warm and parked instances of the latest step together.
    last_total: u32,
}

impl PlanPolicy {
    const fn kind(name: &'static str) -> PolicyKind {
        let kind = PolicyKind::new(name, |_, _, slots| {
            Box::new(Self {
                slots,
                surprise: TimedCount::default(),
                last_planned: TimedCount::default(),
                last_total: 0,
            })
        });
        PolicyKind { needs_scaler: true, ..kind }
    }
}

impl Policy for PlanPolicy {
    fn decide(&mut self, now: Time, load: &Load<'_>) -> Decision {
        let settings = load.settings;
        let (planned, plan_changes) = load.plan.map_or((None, Time::NEVER), |plan| plan.at(now));
        let mut decision = Decision {
            target: load.busy,
            surplus: ScaleDown::AfterIdle(settings.idle),
            reason: Reason::KeepAlive,
            wake_at: plan_changes,
        };

        match (planned, load.plan) {
            (Some(step), Some(plan)) => {
                let (warm, linger, reason) = match step.until_calls {
                    Some(calls) if calls == load.arrivals_in_slot => (0, Duration::ZERO, Reason::PlanFulfilled),
                    _ if step.warm + step.parked == 0
                        && step.if_called_since.is_some_and(|since| load.last_arrival >= Some(since)) =>
                    {
                        (1, load.start_time, Reason::Surprise)
                    }
                    _ => (step.warm, load.start_time, Reason::Plan),
                };
                decision.surplus = ScaleDown::AfterIdle(settings.linger.unwrap_or(linger));
                decision.target = decision.target.max(warm);
                decision.reason = reason;
                decision.hold(now, self.surprise, Reason::Surprise);
                self.last_planned = TimedCount { count: step.warm, until: plan.expires + settings.idle };
            }
            // Instances that the plan kept may have been unused for longer than `idle`. Without this hold, they would
            // all stop at once when the scaler dies and its plan expires.
            (None, Some(_)) => decision.hold(now, self.last_planned, Reason::PlanExpired),
            (_, None) => {}
        }

        if load.waiting == 0 {
            return decision;
        }
        if load.parked > 0 {
            // A resume is quick and starts nothing, so waiting calls get as many parked instances as they can use.
            let usable = settings.instances_for(load.running + load.waiting);
            let resumed =
                TimedCount { count: usable.min(load.ready + load.starting + load.parked), until: Time::NEVER };
            decision.hold(now, resumed, Reason::Backlog);
        }
        let tolerated_wait = if planned.is_some() { tolerated_wait(now, load) } else { Duration::ZERO };
        if load.longest_wait < tolerated_wait {
            decision.wake_at = decision.wake_at.min(now + (tolerated_wait - load.longest_wait));
        } else {
            let needed = needed_by_backlog(now, load);
            if needed > decision.target {
                decision.target = needed;
                decision.reason = Reason::Backlog;
                // A need for one instance is an ordinary cold start, which the plan provides for.
                if needed > 1 {
                    let hold = (self.slots.length * SURPRISE_SLOTS).min(settings.idle);
                    self.surprise = TimedCount { count: needed, until: now + hold };
                }
            }
            let surge = needed_by_surge(now, load);
            if surge > decision.target {
                (decision.target, decision.reason) = (surge, Reason::Backlog);
            }
            // Slow calls raise the number of instances needed without causing an event, so check again soon.
            let recheck = (load.start_time / 4).clamp(Duration::from_millis(20), Duration::SECOND);
            decision.wake_at = decision.wake_at.min(now.floor(recheck) + recheck);
        }
        decision
    }

    fn parking(&mut self, now: Time, load: &Load<'_>) -> Parking {
        let without_plan = Parking::for_at_most(load.settings.parked_idle);
        let Some(plan) = load.plan else { return without_plan };
        let Some(step) = plan.at(now).0 else {
            // As for warm instances, those that the plan kept must not all stop at once when it expires.
            let until = plan.expires + load.settings.idle;
            return if now < until {
                Parking { instances: self.last_total, wake_at: until, ..without_plan }
            } else {
                without_plan
            };
        };
        self.last_total = step.warm + step.parked;
        let is_fulfilled = step.until_calls == Some(load.arrivals_in_slot);
        // The scaler plans no parking until it knows what that saves, so one instance is parked to find out.
        let is_trial = load.estimates.measured.parked_mb.is_none() && load.ready + load.parked > 0;
        Parking { instances: (if is_fulfilled { 0 } else { self.last_total }).max(is_trial.into()), ..Parking::NONE }
    }
}

/// How long calls may wait before a pool with a plan grows. A shorter wait is probably random, and would be over before
/// a new instance was ready. Random waits are shorter in a pool that runs more calls at once.
fn tolerated_wait(now: Time, load: &Load<'_>) -> Duration {
    if load.ready == 0 || load.estimates.is_surging(now) {
        return Duration::ZERO;
    }
    let slos = (5.0 / f64::from(load.running).sqrt()).min(2.0);
    Duration::from_secs_f64(load.settings.slo.as_secs_f64() * slos).min(load.start_time / 4)
}

/// The number of instances needed to keep up with the arrival rate and clear the backlog within one start time.
///
/// 2 calls a second of 100 ms, with 20 waiting on a 10 s start: 0.2 + 20 × 0.1 / 10 = 0.4, so one.
fn needed_by_backlog(now: Time, load: &Load<'_>) -> u32 {
    let duration = load.estimates.duration(now).as_secs_f64();
    let offered_load = load.estimates.arrival_rate(now, 0.0) * duration;
    let backlog = f64::from(load.waiting) * duration / load.start_time.as_secs_f64();
    let calls_at_once = ((offered_load + backlog).ceil() as u32).clamp(1, load.running + load.waiting);
    load.settings.instances_for(calls_at_once)
}

/// The number of instances needed to clear the backlog that will remain after one start time, as quickly
/// as one instance per waiting call would. The pool does not hold this size. It is zero if the pool will
/// have caught up by then.
fn needed_by_surge(now: Time, load: &Load<'_>) -> u32 {
    let (duration, start_time) = (load.estimates.duration(now).as_secs_f64(), load.start_time.as_secs_f64());
    let offered_load = load.estimates.arrival_rate(now, 1.0) * duration;
    let work = f64::from(load.waiting) * duration + offered_load * start_time;
    let serving = f64::from(load.ready) * start_time + load.starting_for.as_secs_f64();
    let left = work - serving * f64::from(load.settings.concurrency);
    let clear_within = SURGE_CLEARING_FACTOR * (start_time * duration).sqrt();
    let calls_at_once = if left > 0.0 { (offered_load + left / clear_within).ceil() as u32 } else { 0 };
    load.settings.instances_for(calls_at_once.min(load.running + load.waiting))
}
