//! Tracks one call from its arrival to its last byte. However the call ends, it is counted and recorded once.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use preheat_core::{Duration, Time};
use preheat_storage::{Call, Outcome};

use crate::function::{CallOutcome, Permit};
use crate::routes::Route;

/// The status that nginx logs when a caller leaves before there is a response.
const CALLER_LEFT: u16 = 499;

pub(super) struct CallRecord {
    pub(super) route: Arc<Route>,
    arrived: Time,
    pub(super) permit: Option<Permit>,
    pub(super) status: u16,
    pub(super) outcome: Outcome,
    pub(super) ending: CallOutcome,
    has_response: bool,
    has_moved: bool,
}

impl CallRecord {
    pub(super) fn new(route: Arc<Route>) -> Self {
        let arrived = route.function.context.clock.now();
        Self {
            route,
            arrived,
            permit: None,
            status: CALLER_LEFT,
            outcome: Outcome::Abandoned,
            ending: CallOutcome::Abandoned,
            has_response: false,
            has_moved: false,
        }
    }

    /// Continues the call in another pool. It is counted only there.
    pub(super) fn move_to(&mut self, route: Arc<Route>) {
        self.has_moved = true;
        *self = Self::new(route);
    }

    /// Records that the instance has sent the head of a response.
    pub(super) fn begin_response(&mut self) {
        (self.ending, self.has_response) = (CallOutcome::Answered, true);
        self.permit.as_ref().inspect(|permit| _ = permit.instance.open_responses.fetch_add(1, Relaxed));
    }

    /// Records that the instance did not respond in time. It does not count as hung if it is streaming to other
    /// callers.
    pub(super) fn time_out(&mut self) {
        let is_streaming = self.permit.as_ref().is_some_and(|permit| permit.instance.open_responses.load(Relaxed) > 0);
        self.ending = if is_streaming { CallOutcome::Abandoned } else { CallOutcome::TimedOut };
    }

    pub(super) fn start_wait(&self) -> Duration {
        self.permit.as_ref().and_then(Permit::lease).map_or(Duration::ZERO, |lease| lease.start_wait)
    }
}

impl Drop for CallRecord {
    fn drop(&mut self) {
        if self.has_moved {
            return;
        }
        if self.has_response
            && let Some(permit) = &self.permit
        {
            permit.instance.open_responses.fetch_sub(1, Relaxed);
        }
        let function = &self.route.function;
        let lease = self.permit.as_mut().and_then(Permit::take_lease);
        let dispatched = lease.as_ref().map(|lease| lease.dispatched);
        let cold_start = lease.as_ref().is_some_and(|lease| lease.cold_wait > Duration::ZERO);
        let instance = lease.as_ref().map(|lease| lease.instance.number());
        let call = function.end_call(lease, self.ending, |now| Call {
            function: function.name.clone(),
            arrived: self.arrived,
            wait: dispatched.unwrap_or(now) - self.arrived,
            duration: now - dispatched.unwrap_or(now),
            status: self.status,
            outcome: self.outcome,
            cold_start,
            instance,
        });
        if !function.is_link() {
            function.context.recorder.record_call(call);
        }
    }
}
