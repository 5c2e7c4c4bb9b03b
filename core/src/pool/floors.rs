//! Sizes that a pool keeps whatever its policy says.

use crate::estimates::Estimates;
use crate::policy::Hold;
use crate::{Decision, Duration, Reason, Schedule, Settings, Time};

/// A load target looks at the highest load of about this long.
const LOAD_WINDOW: Duration = Duration::from_secs(30);
/// For a start that has never been measured, and may take all of its deadline.
const MAX_GUESS: Duration = Duration::from_secs(600);

#[derive(Default)]
pub(super) struct Floors {
    pub(super) held: Hold,
    /// For instances that someone else started. It falls when they end, so that they are not started again.
    pub(super) adopted: Hold,
    pub(super) last_arrival: Option<Time>,
    loaded: Hold,
    /// As it was last worked out, with the lead that it was for.
    pub(super) scheduled: (Hold, Duration),
}

impl Floors {
    #[inline]
    pub(super) fn raise(&mut self, decision: &mut Decision, now: Time, settings: &Settings, estimates: &Estimates) {
        decision.hold(now, self.held, Reason::Held);
        decision.hold(now, self.adopted, Reason::Held);
        if settings.min_awake > 0
            && let Some(arrival) = self.last_arrival
        {
            decision.hold(now, Hold { count: settings.min_awake, until: arrival + settings.idle }, Reason::Min);
        }
        if let Some(schedule) = &settings.schedule {
            let lead = estimates.measured.start_time.map_or(settings.start_timeout.min(MAX_GUESS), Schedule::lead);
            if now >= self.scheduled.0.until || lead != self.scheduled.1 {
                let (count, until) = schedule.floor(now, lead);
                self.scheduled = (Hold { count, until }, lead);
            }
            decision.hold(now, self.scheduled.0, Reason::Schedule);
            decision.wake_at = decision.wake_at.min(self.scheduled.0.until);
        }
        if settings.has_load_target() {
            let by_rate = settings.target_rps.map_or(0.0, |target| estimates.arrival_rate(now, 0.0) / target);
            let by_calls = settings.concurrency_target().map_or(0.0, |target| f64::from(estimates.running()) / target);
            let count = by_rate.max(by_calls).ceil() as u32;
            // The first instance is the policy's business.
            if count > 1 && (count >= self.loaded.count || now >= self.loaded.until) {
                self.loaded = Hold { count, until: now + LOAD_WINDOW };
            }
            decision.hold(now, self.loaded, Reason::LoadTarget);
        }
    }
}
