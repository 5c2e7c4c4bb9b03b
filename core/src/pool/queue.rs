//! Dispatches, queues or refuses calls. Queued calls are served in order of arrival.

use super::{Action, Admission, InstanceId, Lease, Pool, Refusal, Ticket};
use crate::{Duration, Time};

pub(super) struct Waiting<C> {
    pub(super) ticket: Ticket,
    pub(super) arrived: Time,
    pub(super) call: C,
}

impl<C> Pool<C> {
    pub(super) fn admit(&mut self, ticket: Ticket, arrived: Time, waiter: impl FnOnce() -> C) -> Admission {
        // If an instance is free then the queue is empty, so this call overtakes no other.
        if let Some(instance) = self.next_free() {
            return Admission::Dispatched(self.lease(instance, ticket, arrived));
        }
        let is_full = self.queue.len() >= self.settings.queue as usize;
        if let Some(refusal) = self.immediate_refusal().or(is_full.then_some(Refusal::QueueFull)) {
            return Admission::Refused(refusal);
        }
        let waiting = Waiting { ticket, arrived, call: waiter() };
        match self.queue.back() {
            Some(last) if last.ticket > ticket => {
                self.queue.insert(self.queue.partition_point(|other| other.ticket < ticket), waiting);
            }
            _ => self.queue.push_back(waiting),
        }
        Admission::Queued(ticket)
    }

    /// Dispatches waiting calls to free instances, and refuses the calls that cannot wait any longer.
    pub(super) fn serve_queue(&mut self) {
        while !self.queue.is_empty() {
            let outcome = match self.next_free() {
                Some(instance) if !self.closed => Ok(instance),
                _ => match self.immediate_refusal().or_else(|| self.deadline_refusal()) {
                    Some(refusal) => Err(refusal),
                    None => return,
                },
            };
            let Some(Waiting { ticket, arrived, call }) = self.queue.pop_front() else { return };
            let action = match outcome {
                Ok(instance) => Action::Dispatch(call, self.lease(instance, ticket, arrived)),
                Err(refusal) => Action::Refuse(call, refusal),
            };
            self.actions.push_back(action);
        }
    }

    /// When the first waiting call will be refused. Waiting for a cold start counts only against `start_timeout`, not
    /// against `queue_timeout`. A start that had to wait for memory gets its full time.
    pub(super) fn queue_deadline(&self) -> Time {
        let Some(first) = self.queue.front() else { return Time::NEVER };
        let start_allowed_until = first.arrived.max(self.memory_granted) + self.settings.start_timeout;
        let counted_from = match self.instances.counts.ready {
            0 => start_allowed_until,
            _ => self.serving_since.clamp(first.arrived, start_allowed_until),
        };
        counted_from + self.settings.queue_timeout
    }

    fn deadline_refusal(&self) -> Option<Refusal> {
        (self.now >= self.queue_deadline()).then(|| match self.instances.counts.ready {
            0 if self.wants_memory() && self.warm() == 0 => Refusal::NoMemory,
            0 => Refusal::CannotStart { failure: self.missed_start_deadline(), retry_in: Duration::ZERO },
            _ => Refusal::QueueDeadline,
        })
    }

    /// The reason to refuse calls without waiting: the pool is closed, or it has no warm instance and
    /// starts are failing.
    fn immediate_refusal(&self) -> Option<Refusal> {
        if self.closed {
            return Some(Refusal::Closed);
        }
        if self.settings.memory_limit_mb.is_some_and(|limit_mb| self.settings.nominal_memory_mb() > limit_mb) {
            return Some(Refusal::NoMemory);
        }
        let is_empty = self.warm() + self.instances.counts.parked == 0;
        let failure = self.backoff.fail_fast_cause(self.now).filter(|_| is_empty)?;
        Some(Refusal::CannotStart { failure: failure.clone(), retry_in: self.backoff.retry_at - self.now })
    }

    #[inline]
    pub(super) fn next_free(&self) -> Option<InstanceId> {
        // An old instance that is kept for a rollback only gets the calls that the new ones have no room for.
        if self.rolling
            && let Some(instance) = self.instances.least_loaded_of_version(self.versions.serving())
        {
            return Some(instance);
        }
        if self.concentrates_calls() && self.instances.counts.ready > self.target.max(1) {
            return self.instances.least_loaded_of_newest(self.target.max(1));
        }
        self.instances.next_free()
    }

    pub(super) fn lease(&mut self, instance: InstanceId, ticket: Ticket, arrived: Time) -> Lease {
        let (ready, started) = self.instances.occupy(instance).unwrap_or_default();
        let start_wait = ready - arrived;
        let cold_wait = started.map_or(Duration::ZERO, |started| started - arrived);
        self.estimates.dispatched(self.now);
        if self.now - arrived > self.settings.slo {
            self.meter.was_late();
        }
        if cold_wait > Duration::ZERO {
            self.meter.was_cold();
        }
        Lease { instance, arrived, dispatched: self.now, start_wait, cold_wait, ticket }
    }
}
