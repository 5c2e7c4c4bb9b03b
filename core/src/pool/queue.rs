//! How calls get instances: at once, after a wait in order of arrival, or not at all.

use super::{Action, Admission, InstanceId, Lease, Pool, Refusal, Ticket};
use crate::{Duration, Time};

pub(super) struct Waiting<C> {
    pub(super) ticket: Ticket,
    pub(super) arrived: Time,
    pub(super) call: C,
}

impl<C> Pool<C> {
    pub(super) fn admit(&mut self, ticket: Ticket, arrived: Time, waiter: impl FnOnce() -> C) -> Admission {
        // A free instance means an empty queue, so this overtakes nobody.
        if let Some(instance) = self.next_free() {
            return Admission::Dispatched(self.lease(instance, ticket, arrived));
        }
        let is_full = self.queue.len() >= self.settings.queue as usize;
        if let Some(refusal) = self.hopeless().or(is_full.then_some(Refusal::QueueFull)) {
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

    /// Dispatches the waiting calls that can be, and refuses those whose wait is over.
    pub(super) fn serve_queue(&mut self) {
        while !self.queue.is_empty() {
            let outcome = match self.next_free() {
                Some(instance) if !self.closed => Ok(instance),
                _ => match self.hopeless().or_else(|| self.overdue()) {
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

    /// When the first waiting call is refused. A cold start counts against `start_timeout` alone.
    pub(super) fn queue_deadline(&self) -> Time {
        let Some(first) = self.queue.front() else { return Time::NEVER };
        let start_allowed_until = first.arrived + self.settings.start_timeout;
        let counted_from = match self.instances.counts.ready {
            0 => start_allowed_until,
            _ => self.serving_since.clamp(first.arrived, start_allowed_until),
        };
        counted_from + self.settings.queue_timeout
    }

    fn overdue(&self) -> Option<Refusal> {
        (self.now >= self.queue_deadline()).then(|| match self.instances.counts.ready {
            0 => Refusal::CannotStart { failure: self.missed_start_deadline(), retry_in: Duration::ZERO },
            _ => Refusal::QueueDeadline,
        })
    }

    /// Why no waiting call can expect an instance, if that is so.
    fn hopeless(&self) -> Option<Refusal> {
        if self.closed {
            return Some(Refusal::Closed);
        }
        let failure = self.backoff.verdict(self.now).filter(|_| self.instances.counts.warm() == 0)?;
        Some(Refusal::CannotStart { failure: failure.clone(), retry_in: self.backoff.retry_at - self.now })
    }

    #[inline]
    fn next_free(&self) -> Option<InstanceId> {
        // An old instance that is kept for a rollback only gets the calls that the new ones have no room for.
        if self.rolling
            && let Some(instance) = self.instances.least_loaded_of_version(self.versions.serving())
        {
            return Some(instance);
        }
        if self.is_narrowing() && self.instances.counts.ready > self.target.max(1) {
            return self.instances.least_loaded_of_newest(self.target.max(1));
        }
        self.instances.next_free()
    }

    fn lease(&mut self, instance: InstanceId, ticket: Ticket, arrived: Time) -> Lease {
        let (ready, is_first) = self.instances.occupy(instance).unwrap_or_default();
        let start_wait = ready - arrived;
        let cold_wait = if is_first { start_wait } else { Duration::ZERO };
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
