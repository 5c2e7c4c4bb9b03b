//! Tracks one call from its arrival to its last byte. However the call ends, it is counted and recorded once.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use preheat_core::{CallSource, Duration, Time};
use preheat_storage::{Call, Outcome};

use crate::access_log::LoggedRequest;
use crate::function::{CallOutcome, Permit, StreamEntry};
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
    /// A request that is not demand gets a line in the access log, but no row, and is not counted as a call.
    pub(super) is_demand: bool,
    /// Set if there is an access log.
    pub(super) request: Option<Box<LoggedRequest>>,
    /// Set for a WebSocket or an event stream. The entry is missing while the stream is quiet.
    stream: Option<Box<(CallSource, Option<StreamEntry>)>>,
    has_response: bool,
    has_ended: bool,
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
            is_demand: true,
            request: None,
            stream: None,
            has_ended: false,
        }
    }

    /// Continues the call in another pool. It is counted only there.
    pub(super) fn move_to(&mut self, route: Arc<Route>) {
        let request = self.request.take();
        self.has_ended = true;
        *self = Self::new(route);
        self.request = request;
    }

    /// Hands the call over to whoever takes the returned record, and keeps nothing to record here.
    pub(super) fn detach(&mut self) -> Self {
        let mut empty = Self::new(self.route.clone());
        empty.has_ended = true;
        std::mem::replace(self, empty)
    }

    /// Lists the call among the streams that keep its function awake.
    pub(super) fn begin_stream(&mut self, source: CallSource) {
        if self.is_demand {
            self.stream = Some(Box::new((source.clone(), Some(self.route.function.list_stream(source)))));
        }
    }

    /// Ends the call of a stream that stays open, but has carried only heartbeats for the function's `idle`.
    pub(super) fn go_quiet(&mut self) {
        let quiet_since = self.route.function.context.clock.now() - self.route.settings.idle;
        self.stream.iter_mut().for_each(|stream| stream.1 = None);
        self.outcome = Outcome::Served;
        self.end(CallOutcome::Quiet(quiet_since));
    }

    /// Whether the call holds an instance of this gateway's, which it could give up.
    pub(super) fn may_go_quiet(&self) -> bool {
        self.is_demand && !self.route.function.is_link()
    }

    pub(super) fn is_quiet(&self) -> bool {
        self.has_ended
    }

    /// Begins a new call for a quiet stream that has carried a message. Returns false if its instance has left.
    pub(super) fn reactivate(&mut self) -> bool {
        self.arrived = self.route.function.context.clock.now();
        self.has_ended = !self.permit.as_mut().is_some_and(Permit::reactivate);
        if let Some(stream) = self.stream.take().filter(|_| !self.has_ended) {
            self.begin_stream(stream.0);
        }
        !self.has_ended
    }

    fn end(&mut self, ending: CallOutcome) {
        if std::mem::replace(&mut self.has_ended, true) {
            return;
        }
        let function = &self.route.function;
        let lease = self.permit.as_mut().and_then(Permit::take_lease);
        let dispatched = lease.as_ref().map(|lease| lease.dispatched).or((!self.is_demand).then_some(self.arrived));
        let cold_start = lease.as_ref().is_some_and(|lease| lease.cold_wait > Duration::ZERO);
        let instance = lease.as_ref().map(|lease| lease.instance.number());
        let describe = |now: Time| Call {
            function: function.name.clone(),
            arrived: self.arrived,
            wait: dispatched.unwrap_or(now) - self.arrived,
            duration: now - dispatched.unwrap_or(now),
            status: self.status,
            outcome: self.outcome,
            cold_start,
            instance,
        };
        let call = match self.is_demand {
            true => function.end_call(lease, ending, describe),
            false => describe(function.context.clock.now()),
        };
        if function.is_link() {
            return;
        }
        if let Some(request) = &self.request {
            function.context.access_log.write(request, &call, self.is_demand);
        }
        if self.is_demand {
            function.context.recorder.record_call(call);
        }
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
        if self.has_response
            && let Some(permit) = &self.permit
        {
            permit.instance.open_responses.fetch_sub(1, Relaxed);
        }
        self.end(self.ending);
    }
}
