//! Whether a pool is awake, and until when it will probably stay so.

use super::Pool;
use crate::{Duration, Reason, ScaleDown, Time, WakeState};

impl<C> Pool<C> {
    /// The state of the pool as a whole.
    #[inline]
    pub fn wake_state(&self) -> WakeState {
        match self.instances.counts {
            counts if counts.ready > 0 => WakeState::Awake,
            counts if counts.starting > 0 || !self.queue.is_empty() => WakeState::Waking,
            counts if counts.parked > 0 => WakeState::Parked,
            _ => WakeState::Asleep,
        }
    }

    /// Whether the pool has an instance in any state.
    #[inline]
    pub fn has_instances(&self) -> bool {
        self.instances.total() > 0
    }

    /// When the state is expected to change if no call comes. `None` if nothing says so yet.
    pub fn state_changes_at(&self) -> Option<Time> {
        let (scheduled, _) = self.floors.scheduled;
        let plan = self.plan.as_ref().filter(|plan| self.now < plan.expires && self.settings.policy.needs_scaler());
        let next_step = |is_warm: bool| {
            plan?.steps.iter().find(|step| step.from > self.now && (step.warm > 0) == is_warm).map(|step| step.from)
        };
        let changes_at = match self.wake_state() {
            WakeState::Awake => {
                let held_until = match self.reason {
                    _ if self.estimates.running > 0 || self.floors.is_kept || self.floors.is_needed => return None,
                    _ if self.target == 0 => self.now,
                    Reason::Held => self.floors.held.until.max(self.floors.adopted.until),
                    Reason::Surprise if self.now < self.floors.returning.until => self.floors.returning.until,
                    Reason::Schedule => scheduled.until,
                    Reason::Dependant => return self.floors.released_at,
                    Reason::Plan => next_step(false)?,
                    _ => return None,
                };
                let idle = if let ScaleDown::AfterIdle(idle) = self.surplus { idle } else { Duration::ZERO };
                held_until.max(self.instances.iter().map(|instance| instance.last_used).max()? + idle)
            }
            WakeState::Waking => self.instances.oldest_starting()?.started + self.estimates.measured.start_time?,
            WakeState::Parked | WakeState::Asleep => {
                let stops = self.instances.parked().next_back().filter(|_| self.parking.instances == 0);
                let stops = stops.map(|instance| instance.since + self.parking.idle);
                let opens = self.settings.schedule.as_ref().map(|_| scheduled.until);
                [stops, opens, next_step(true)].into_iter().flatten().min()?
            }
        };
        (changes_at < Time::NEVER).then_some(changes_at)
    }
}
