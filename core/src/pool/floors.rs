//! Minimum sizes that a pool keeps whatever its policy says.

use crate::estimates::Estimates;
use crate::policy::TimedCount;
use crate::{Decision, Duration, Reason, Schedule, Settings, Time};

/// A load target follows the highest load in about this much time.
const LOAD_WINDOW: Duration = Duration::from_secs(30);
/// Until a start has been measured, a scheduled window opens early by the whole `start_timeout`, up to this limit.
const MAX_ASSUMED_LEAD: Duration = Duration::from_secs(600);

#[derive(Default)]
pub(super) struct Floors {
    pub(super) held: TimedCount,
    /// The floor for adopted instances. It falls when they end, so that the pool does not replace them.
    pub(super) adopted: TimedCount,
    /// The floor for a caller who is about to come back.
    pub(super) returning: TimedCount,
    /// Whether a function that depends on this one has an instance.
    pub(super) is_needed: bool,
    /// Whether the platform does not let the running instance be stopped.
    pub(super) is_kept: bool,
    /// When a dependency that nothing needs any more is stopped.
    pub(super) released_at: Option<Time>,
    /// The function's share of the plans for the hosts that it shares.
    pub(super) split: u32,
    pub(super) last_arrival: Option<Time>,
    load_target: TimedCount,
    /// The schedule's cached floor, with the lead time that it was computed for.
    pub(super) scheduled: (TimedCount, Duration),
}

impl Floors {
    /// Only the floors that other functions set, which a command for this one cannot lift.
    pub(super) fn of_other_functions(&self) -> Self {
        Self { is_needed: self.is_needed, is_kept: self.is_kept, split: self.split, ..Self::default() }
    }

    /// Holds one instance fewer, so that the pool does not replace one that it has given up.
    pub(super) fn release_one(&mut self) {
        self.held.count = self.held.count.saturating_sub(1);
        self.adopted.count = self.adopted.count.saturating_sub(1);
    }

    #[inline]
    pub(super) fn raise(&mut self, decision: &mut Decision, now: Time, settings: &Settings, estimates: &Estimates) {
        decision.hold(now, self.held, Reason::Held);
        decision.hold(now, self.adopted, Reason::Held);
        decision.hold(now, self.returning, Reason::Surprise);
        if self.is_needed || self.is_kept || self.released_at.is_some() {
            let until = self.released_at.unwrap_or(Time::NEVER);
            decision.hold(now, TimedCount { count: 1, until }, Reason::Dependant);
        }
        if settings.min_awake > 0
            && let Some(arrival) = self.last_arrival
        {
            decision.hold(now, TimedCount { count: settings.min_awake, until: arrival + settings.idle }, Reason::Min);
        }
        if let Some(schedule) = &settings.schedule {
            let lead =
                estimates.measured.start_time.map_or(settings.start_timeout.min(MAX_ASSUMED_LEAD), Schedule::lead);
            if now >= self.scheduled.0.until || lead != self.scheduled.1 {
                let (count, until) = schedule.floor(now, lead);
                self.scheduled = (TimedCount { count, until }, lead);
            }
            decision.hold(now, self.scheduled.0, Reason::Schedule);
            decision.wake_at = decision.wake_at.min(self.scheduled.0.until);
        }
        if settings.has_load_target() {
            let by_rate = settings.target_rps.map_or(0.0, |target| estimates.arrival_rate(now, 0.0) / target);
            let by_calls = settings.concurrency_target().map_or(0.0, |target| f64::from(estimates.running) / target);
            let count = by_rate.max(by_calls).ceil() as u32;
            // The policy decides whether there is a first instance.
            if count > 1 && (count >= self.load_target.count || now >= self.load_target.until) {
                self.load_target = TimedCount { count, until: now + LOAD_WINDOW };
            }
            decision.hold(now, self.load_target, Reason::LoadTarget);
        }
    }
}
