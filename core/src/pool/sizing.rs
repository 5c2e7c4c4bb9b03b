//! Starts and stops instances according to the policy's target, the user's limits and the deadlines.

use super::instances::Instance;
use super::state::InstanceState;
use super::{Action, InstanceId, Pool, StartFailure};
use crate::policy::TimedCount;
use crate::{Decision, Duration, Load, Parking, Reason, ScaleDown, Time};

/// A way to get one more warm instance.
#[derive(Clone, Copy)]
pub(super) enum Growth {
    Start {
        version: u32,
    },
    Resume(InstanceId),
    /// Lets an instance that was yielding its memory take calls again.
    Reinstate(InstanceId),
}

impl<C> Pool<C> {
    #[inline]
    pub(super) fn start_deadline(&self) -> Time {
        self.instances.oldest_starting().map_or(Time::NEVER, |instance| instance.since + self.settings.start_timeout)
    }

    #[inline]
    pub(super) fn drain_deadline(&self) -> Time {
        self.instances.oldest_draining().map_or(Time::NEVER, |instance| instance.since + self.settings.drain_timeout)
    }

    pub(super) fn expire_instances(&mut self) {
        while self.start_deadline() <= self.now
            && let Some(&Instance { id, started, version, .. }) = self.instances.oldest_starting()
        {
            let failure = self.missed_start_deadline();
            self.retire(id);
            if !self.version_failed(version, started, failure.clone()) {
                self.backoff.failed(self.now, started, failure);
            }
        }
        while self.drain_deadline() <= self.now
            && let Some(&Instance { id, .. }) = self.instances.oldest_draining()
        {
            self.stop(id);
        }
        if self.instances.has_parked_or_changing() {
            self.expire_parking();
            self.retire_obsolete();
        }
    }

    pub(super) fn missed_start_deadline(&self) -> StartFailure {
        let limit = self.settings.start_timeout;
        self.last_probe_status.map_or(StartFailure::Deadline(limit), |status| StartFailure::Probe { limit, status })
    }

    pub(super) fn resize(&mut self) {
        let is_released = self.floors.released_at.is_some() && self.take_release();
        let decision = self.decide();
        (self.target, self.reason, self.surplus) = (decision.target, decision.reason, decision.surplus);
        (self.wake_at, self.request) = (self.wake_at.min(decision.wake_at), None);

        if self.instances.counts.warm() > self.settings.max {
            self.shrink_to(self.settings.max);
        }
        match decision.surplus {
            // During a roll-out the pool is above its target on purpose.
            ScaleDown::Immediately if self.rolling && !self.closed => {}
            ScaleDown::Immediately => {
                if self.parking != Parking::NONE {
                    self.retire_unused(Duration::ZERO);
                }
                self.shrink_to(self.target);
            }
            ScaleDown::AfterIdle(_) if self.rolling && self.fallback_version().is_some() => {}
            ScaleDown::AfterIdle(idle) => {
                self.retire_unused(idle);
                if self.ignored_calls > 0 {
                    self.drain_ignored(idle);
                }
            }
        }
        if is_released {
            self.retire_released();
        }
        let outdated = match self.versions.rollback {
            Some(_) => self.retry_newest(),
            None if self.rolling => self.roll_out(),
            None => 0,
        };
        while self.next_growth(outdated).is_some_and(|growth| self.pursue(growth)) {}
        if self.instances.has_parked_or_changing() {
            self.retire_parked(self.target.max(self.parking.instances), self.parking.idle);
            self.expire_parking();
        }
    }

    fn decide(&mut self) -> Decision {
        self.parking = Parking::NONE;
        if self.closed {
            return Decision {
                target: 0,
                surplus: ScaleDown::Immediately,
                reason: Reason::Closed,
                wake_at: Time::NEVER,
            };
        }
        if self.now < self.asleep_until && !self.floors.is_needed && self.queue.is_empty() && self.settings.min == 0 {
            let (surplus, reason) = (ScaleDown::Immediately, Reason::Sleep);
            return Decision { target: 0, surplus, reason, wake_at: self.asleep_until };
        }
        let longest_start =
            self.instances.oldest_starting().map_or(Duration::ZERO, |instance| self.now - instance.since);
        let load = Load {
            settings: &self.settings,
            ready: self.instances.counts.ready,
            starting: self.instances.counts.starting,
            parked: self.instances.counts.parked,
            busy: (self.instances.ready_with_calls.min(self.estimates.running)).min(if self.concentrates_calls() {
                1
            } else {
                u32::MAX
            }),
            running: self.estimates.running,
            waiting: self.queue.len() as u32,
            start_time: self.estimates.start_time().max(longest_start),
            plan: self.plan.as_ref().filter(|_| !self.backoff.is_conclusive()),
            arrivals_in_slot: self.meter.arrivals_in_slot(),
            last_arrival: self.floors.last_arrival,
            longest_wait: self.queue.front().map_or(Duration::ZERO, |first| self.now - first.arrived),
            starting_for: self.instances.starting_for(self.now),
            estimates: &self.estimates,
        };
        let mut decision = self.policy.decide(self.now, &load);
        if self.settings.park.is_on() {
            let parking = self.policy.parking(self.now, &load);
            decision.wake_at = decision.wake_at.min(parking.wake_at);
            if self.can_park() {
                self.parking = parking;
            } else if let Some(failure) = &self.parking_failure {
                // The plan counts on these instances to spare its callers a start.
                decision.hold(
                    self.now,
                    TimedCount { count: parking.instances, until: failure.paused_until },
                    Reason::Plan,
                );
            }
        }
        // Like the function's own plan, its share of a split yields to the budget and pauses while starts are failing.
        if self.floors.split > decision.target && !self.backoff.is_conclusive() {
            (decision.target, decision.reason) = (self.floors.split, Reason::Split);
        }
        self.apply_budget_cap(&mut decision);
        self.floors.raise(&mut decision, self.now, &self.settings, &self.estimates);
        if decision.target > self.settings.max {
            Decision { target: self.settings.max, reason: Reason::Max, ..decision }
        } else if decision.target < self.settings.min {
            Decision { target: self.settings.min, reason: Reason::Min, ..decision }
        } else {
            decision
        }
    }

    /// Whether calls go only to as many instances as the load target asks for, so that the others can retire. With
    /// unlimited concurrency, calls would otherwise spread over every instance and keep them all busy.
    #[inline]
    pub(super) fn concentrates_calls(&self) -> bool {
        self.settings.concurrency == 0 && self.settings.has_load_target()
    }

    /// The next step towards the target. An instance that exists is always used before a new one is started.
    #[inline]
    fn next_growth(&mut self, outdated: u32) -> Option<Growth> {
        let (counts, version) = (self.instances.counts, self.versions.serving());
        let current = counts.warm() - outdated;
        if self.instances.has_parked_or_changing() {
            let is_yielding =
                |one: &&Instance| matches!(one.state, InstanceState::Yielding { .. }) && one.version == version;
            if let Some(instance) = self.instances.changing().find(is_yielding) {
                return Some(Growth::Reinstate(instance.id));
            } else if let Some(instance) = self.instances.parked().next_back().filter(|_| current < self.target) {
                return Some(Growth::Resume(instance.id));
            }
        }
        if current + counts.parked >= self.target.max(self.parking.instances)
            || self.instances.total() >= self.settings.max
        {
            return None;
        }
        if self.backoff.failure.is_some() && self.now < self.backoff.retry_at {
            self.wake_at = self.wake_at.min(self.backoff.retry_at);
            return None;
        }
        // After a failure, start one instance at a time until a start succeeds.
        (self.backoff.failure.is_none() || counts.starting == 0).then_some(Growth::Start { version })
    }

    /// Grows the pool and returns true. Under a memory limit, it only makes the request.
    pub(super) fn pursue(&mut self, growth: Growth) -> bool {
        self.request = self.settings.memory_limit_mb.map(|_| growth);
        if self.request.is_none() {
            self.perform(growth);
        }
        self.request.is_none()
    }

    pub(super) fn perform(&mut self, growth: Growth) {
        match growth {
            Growth::Start { version } => {
                let id = self.instances.add(self.now, version);
                self.actions.push_back(Action::Start(id));
                self.rolling |= version != self.versions.serving();
            }
            Growth::Resume(id) => self.resume_instance(id),
            Growth::Reinstate(id) => self.make_ready(id),
        }
    }

    #[inline]
    pub(super) fn shrink_to(&mut self, count: u32) {
        while self.instances.counts.warm() > count {
            let ready = || self.instances.iter().filter(|instance| instance.state == InstanceState::Ready);
            let victim = (self.instances.newest_starting())
                .or_else(|| self.instances.longest_idle())
                .or_else(|| ready().min_by_key(|instance| instance.calls));
            let Some(&Instance { id, .. }) = victim else { return };
            self.retire(id);
        }
    }

    fn retire_unused(&mut self, idle: Duration) {
        while self.instances.counts.ready > self.target
            && let Some(&Instance { id, last_used, .. }) = self.instances.longest_idle()
        {
            if self.now < last_used + idle {
                self.wake_at = self.wake_at.min(last_used + idle);
                return;
            }
            self.park_or_stop(id);
        }
    }

    pub(super) fn retire(&mut self, id: InstanceId) {
        if self.instances.get(id).is_some_and(|instance| instance.calls > 0) {
            self.instances.set_state(self.now, id, InstanceState::Draining);
        } else {
            self.stop(id);
        }
    }

    pub(super) fn stop(&mut self, id: InstanceId) {
        self.instances.set_state(self.now, id, InstanceState::Stopping);
        self.actions.push_back(Action::Stop(id));
    }
}
