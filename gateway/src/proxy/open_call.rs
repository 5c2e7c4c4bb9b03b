//! One call from its arrival to its last byte. However it ends, it is counted and recorded once.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use preheat_core::{Span, Time};
use preheat_storage::{Call, Outcome};

use crate::function::{Ending, Permit};
use crate::routes::Route;

/// What nginx logs when a caller leaves before there is an answer.
const CALLER_LEFT: u16 = 499;

pub(crate) struct OpenCall {
    pub(super) route: Arc<Route>,
    arrived: Time,
    pub(super) permit: Option<Permit>,
    pub(super) status: u16,
    pub(super) outcome: Outcome,
    pub(super) ending: Ending,
    has_reply: bool,
    /// It goes on in another pool, and is counted there.
    pub(super) has_moved: bool,
}

impl OpenCall {
    pub(super) fn new(route: Arc<Route>) -> Self {
        let arrived = route.function.shared.clock.now();
        Self {
            route,
            arrived,
            permit: None,
            status: CALLER_LEFT,
            outcome: Outcome::Abandoned,
            ending: Ending::Abandoned,
            has_reply: false,
            has_moved: false,
        }
    }

    /// Its instance has sent the head of a reply.
    pub(super) fn begin_reply(&mut self) {
        (self.ending, self.has_reply) = (Ending::Answered, true);
        self.permit.as_ref().inspect(|permit| _ = permit.upstream.open_replies.fetch_add(1, Relaxed));
    }

    /// Its instance has sent no reply in time. One that is still streaming to other callers is not hung.
    pub(super) fn time_out(&mut self) {
        let is_streaming = self.permit.as_ref().is_some_and(|permit| permit.upstream.open_replies.load(Relaxed) > 0);
        self.ending = if is_streaming { Ending::Abandoned } else { Ending::TimedOut };
    }

    pub(super) fn start_wait(&self) -> Span {
        self.permit.as_ref().and_then(Permit::lease).map_or(Span::ZERO, |lease| lease.start_wait)
    }
}

impl Drop for OpenCall {
    fn drop(&mut self) {
        if self.has_moved {
            return;
        }
        if self.has_reply
            && let Some(permit) = &self.permit
        {
            permit.upstream.open_replies.fetch_sub(1, Relaxed);
        }
        let function = &self.route.function;
        let lease = self.permit.as_mut().and_then(Permit::take_lease);
        let dispatched = lease.as_ref().map(|lease| lease.dispatched);
        let cold_start = lease.as_ref().is_some_and(|lease| lease.cold_wait > Span::ZERO);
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
            function.shared.recorder.record_call(call);
        }
    }
}
