//! Parks unused instances, and resumes them. A parked instance keeps its state, runs no code, and holds less memory.

use super::instances::Instance;
use super::state::InstanceState;
use super::{Action, InstanceId, Pool};
use crate::{Duration, Footprint, Time};

/// A resume may take twice as long as a start, and at least this long. After that, a new instance is the quicker way.
const MIN_RESUME_TIMEOUT: Duration = Duration::from_secs(5);
/// After an instance could not be parked, no other is for this long. A plan would otherwise keep starting new ones.
const PARKING_PAUSE: Duration = Duration::from_secs(600);

/// Why parking or resuming last failed.
pub(super) struct ParkingFailure {
    pub(super) cause: String,
    /// Nothing is parked before this time.
    pub(super) paused_until: Time,
}

impl<C> Pool<C> {
    /// Reports that an instance has been parked, or was found parked when it was adopted.
    pub fn instance_parked(&mut self, now: Time, id: InstanceId, footprint: Option<Footprint>) {
        self.advance(now);
        if let Some(state @ (InstanceState::Parking | InstanceState::Starting)) = self.state_of(id) {
            if state == InstanceState::Parking {
                self.record_footprint(id, footprint);
            } else {
                // The pool holds the size that it was adopted at, and must not resume the instance to keep that.
                self.floors.release_one();
            }
            self.instances.set_state(self.now, id, InstanceState::Parked);
        }
        self.reconcile();
    }

    /// Reports that an instance could not be parked or resumed. It is stopped, and waiting calls get another.
    pub fn parking_failed(&mut self, now: Time, id: InstanceId, cause: &str) {
        self.advance(now);
        self.give_up_on(id, cause);
        self.reconcile();
    }

    fn give_up_on(&mut self, id: InstanceId, cause: &str) {
        let (verb, pause) = match self.state_of(id) {
            Some(InstanceState::Parking | InstanceState::Starting) => ("parked", PARKING_PAUSE),
            Some(InstanceState::Resuming) => ("resumed", Duration::ZERO),
            _ => return,
        };
        let cause = format!("instance {id} could not be {verb}: {cause}");
        self.parking_failure = Some(ParkingFailure { cause, paused_until: self.now + pause });
        self.stop(id);
    }

    pub(super) fn instance_resumed(&mut self, id: InstanceId, began: Time) {
        self.estimates.resume_took(self.now - began);
        self.meter.resume_took(self.now - began);
        self.parking_failure = None;
        self.make_ready(id);
    }

    /// Whether an instance is parked, or being parked.
    pub fn is_parked(&self, id: InstanceId) -> bool {
        self.state_of(id).is_some_and(InstanceState::is_parked)
    }

    /// Whether something else started an instance.
    pub fn is_adopted(&self, id: InstanceId) -> bool {
        self.instances.get(id).is_some_and(|instance| instance.adopted)
    }

    pub(super) fn can_park(&self) -> bool {
        let is_paused = self.parking_failure.as_ref().is_some_and(|failure| self.now < failure.paused_until);
        self.settings.park.is_on() && !self.closed && !is_paused
    }

    /// Takes an unused instance out of service. It is parked if the policy would keep a parked one, and else stopped.
    pub(super) fn park_or_stop(&mut self, id: InstanceId) {
        let is_kept = self.warm() + self.instances.counts.parked <= self.parking.instances;
        if is_kept || self.parking.idle > Duration::ZERO { self.park(id) } else { self.stop(id) }
    }

    /// Parks an instance that has no calls, or stops it if it cannot be parked.
    pub(super) fn park(&mut self, id: InstanceId) {
        let is_current = self.instances.get(id).is_some_and(|instance| instance.version == self.versions.serving());
        if !is_current || !self.can_park() {
            return self.stop(id);
        }
        self.instances.set_state(self.now, id, InstanceState::Parking);
        self.actions.push_back(Action::Park(id));
    }

    pub(super) fn resume_instance(&mut self, id: InstanceId) {
        self.instances.set_state(self.now, id, InstanceState::Resuming);
        self.actions.push_back(Action::Resume(id));
    }

    /// Gives up on the instances that are taking too long to park or resume.
    pub(super) fn expire_parking(&mut self) {
        let resume_timeout = (self.estimates.start_time() * 2).max(MIN_RESUME_TIMEOUT).min(self.settings.start_timeout);
        let deadline = |instance: &Instance| match instance.state {
            InstanceState::Resuming => Some((instance.since + resume_timeout, instance.id)),
            // Under a memory limit, another function may be waiting for the room.
            InstanceState::Parking if self.settings.memory_limit_mb.is_some() => {
                Some((instance.since + resume_timeout, instance.id))
            }
            InstanceState::Parking => {
                let is_needed_by = self.queue.front().map_or(Time::NEVER, |call| call.arrived + resume_timeout);
                let deadline = is_needed_by.max(instance.since + resume_timeout);
                Some((deadline.min(instance.since + self.settings.start_timeout), instance.id))
            }
            _ => None,
        };
        for (deadline, id) in Vec::from_iter(self.instances.changing().filter_map(deadline)) {
            if deadline <= self.now {
                self.give_up_on(id, "it took too long");
            } else {
                self.wake_at = self.wake_at.min(deadline);
            }
        }
    }

    /// Stops the instances that are out of service and will never be resumed.
    pub(super) fn retire_obsolete(&mut self) {
        let is_obsolete = |instance: &&Instance| {
            let is_disallowed = instance.state.is_parked() && !self.settings.park.is_on();
            self.closed || is_disallowed || (!instance.state.is_warm() && instance.version != self.versions.serving())
        };
        if self.closed || self.rolling || self.versions.rollback.is_some() || !self.settings.park.is_on() {
            let all = self.instances.parked().chain(self.instances.changing());
            Vec::from_iter(all.filter(is_obsolete).map(|one| one.id)).into_iter().for_each(|id| self.retire(id));
        }
    }

    /// Stops parked instances, oldest first, while there are more than `kept` in all and they have been parked for
    /// `idle`.
    pub(super) fn retire_parked(&mut self, kept: u32, idle: Duration) {
        while let existing = self.warm() + self.instances.counts.parked
            && existing > kept
            && let Some(&Instance { id, since, .. }) = self.instances.longest_parked()
        {
            if self.now < since + idle && existing <= self.settings.max {
                self.wake_at = self.wake_at.min(since + idle);
                return;
            }
            self.stop(id);
        }
    }
}
