//! Follows the scaler's plan, under a guard that never leaves calls without instances.

use crate::{Decision, Load, Policy, Reason, Slots, Span, Surplus, Time};

/// A pool that grew because calls queued keeps that size for this many slots: the forecast has just
/// been shown wrong, and needs a few slots to catch up.
const SURPRISE_SLOTS: u64 = 5;

/// Target = max(busy instances, what waiting calls need, plan).
pub(super) struct Guarded {
    slots: Slots,
    surprise: Hold,
    last_planned: Hold,
}

/// A count that is kept for a while.
#[derive(Clone, Copy, Default)]
struct Hold {
    count: u32,
    until: Time,
}

impl Guarded {
    pub(super) fn new(slots: Slots) -> Self {
        Self { slots, surprise: Hold::default(), last_planned: Hold::default() }
    }
}

impl Policy for Guarded {
    fn decide(&mut self, now: Time, load: &Load<'_>) -> Decision {
        let settings = load.settings;
        let (planned, plan_changes) = load.plan.map_or((None, Time::NEVER), |plan| plan.at(now));
        let mut decision = Decision {
            target: load.busy,
            surplus: Surplus::AfterIdle(settings.idle),
            reason: Reason::KeepAlive,
            wake_at: plan_changes,
        };

        match (planned, load.plan) {
            (Some(warm), Some(plan)) => {
                decision.surplus = Surplus::AfterIdle(settings.linger.unwrap_or(load.start_time));
                decision.target = decision.target.max(warm);
                decision.reason = Reason::Plan;
                decision.hold(now, self.surprise, Reason::Surprise);
                self.last_planned = Hold { count: warm, until: plan.expires + settings.idle };
            }
            // Instances that the plan kept may have been unused for longer than `idle`. Without this,
            // a dead scaler would take them with it.
            (None, Some(_)) => decision.hold(now, self.last_planned, Reason::PlanExpired),
            (_, None) => {}
        }

        if load.waiting > 0 {
            let needed = needed_by_backlog(now, load);
            if needed > decision.target {
                decision.target = needed;
                decision.reason = Reason::Backlog;
                // A lone instance is a plain cold start, which says little about the next slots.
                let hold = if needed > 1 { self.slots.length * SURPRISE_SLOTS } else { self.slots.length / 4 };
                self.surprise = Hold { count: needed, until: now + hold.min(settings.idle) };
            }
            // Calls that turn out slow raise the need without any event.
            let recheck = (load.start_time / 4).clamp(Span::from_millis(20), Span::SECOND);
            decision.wake_at = decision.wake_at.min(now.floor(recheck) + recheck);
        }
        decision
    }
}

impl Decision {
    fn hold(&mut self, now: Time, hold: Hold, reason: Reason) {
        if now < hold.until && hold.count > self.target {
            self.target = hold.count;
            self.reason = reason;
            self.wake_at = self.wake_at.min(hold.until);
        }
    }
}

/// Enough instances to carry the arrival rate and clear the backlog within one start time.
///
/// 2 calls a second of 100 ms, with 20 waiting on a 10 s start: 0.2 + 20 × 0.1 / 10 = 0.4, so one.
fn needed_by_backlog(now: Time, load: &Load<'_>) -> u32 {
    let duration = load.estimates.duration(now).as_secs_f64();
    let carried = load.estimates.arrival_rate(now) * duration;
    let backlog = f64::from(load.waiting) * duration / load.start_time.as_secs_f64();
    let calls_at_once = ((carried + backlog).ceil() as u32).clamp(1, load.running + load.waiting);
    load.settings.instances_for(calls_at_once)
}
