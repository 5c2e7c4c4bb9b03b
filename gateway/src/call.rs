//! One call from its arrival to its last byte. However it ends, it is counted and recorded once.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use hyper::body::{Body, Bytes, Frame, Incoming};
use preheat_core::{Span, Time};
use preheat_storage::{Call, Outcome};

use crate::function::{Function, Permit};
use crate::upstream::Connection;

/// What nginx logs when a caller leaves before there is an answer.
const CALLER_LEFT: u16 = 499;

pub(crate) struct OpenCall {
    pub(crate) function: Arc<Function>,
    arrived: Time,
    pub(crate) permit: Option<Permit>,
    pub(crate) status: u16,
    pub(crate) outcome: Outcome,
}

impl OpenCall {
    pub(crate) fn new(function: Arc<Function>) -> Self {
        let arrived = function.shared.clock.now();
        Self { function, arrived, permit: None, status: CALLER_LEFT, outcome: Outcome::Abandoned }
    }
}

impl Drop for OpenCall {
    fn drop(&mut self) {
        let Function { name, settings, metrics, shared, .. } = &*self.function;
        let now = shared.clock.now();
        let lease = self.permit.as_ref().and_then(Permit::lease);
        let dispatched = lease.map_or(now, |lease| lease.dispatched);
        let call = Call {
            function: name.clone(),
            arrived: self.arrived,
            wait: dispatched - self.arrived,
            duration: now - dispatched,
            status: self.status,
            outcome: self.outcome,
            cold_start: lease.is_some_and(|lease| lease.cold_wait > Span::ZERO),
            instance: lease.map(|lease| lease.instance.number()),
        };
        metrics.count(&shared.metrics, &call, settings.slo);
        shared.recorder.record_call(call);
    }
}

/// A response's body, which keeps its instance busy until it has been passed on or dropped.
///
/// It gives no size hint: the router would turn one into a `Content-Length` that a reply to HEAD never had.
pub(crate) struct CallBody {
    body: Incoming,
    connection: Option<Connection>,
    call: OpenCall,
}

impl CallBody {
    pub(crate) fn new(body: Incoming, connection: Connection, call: OpenCall) -> Self {
        Self { body, connection: Some(connection), call }
    }
}

impl Body for CallBody {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(context));
        match &frame {
            Some(Ok(frame)) if frame.is_data() => {}
            Some(Err(_)) => self.call.outcome = Outcome::Failed,
            // Trailers are the last thing that is read.
            Some(Ok(_)) | None => self.call.outcome = Outcome::Served,
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }
}

impl Drop for CallBody {
    /// The connection goes back before the permit does, so that the next call finds it.
    fn drop(&mut self) {
        if self.call.outcome == Outcome::Abandoned && self.body.is_end_stream() {
            self.call.outcome = Outcome::Served;
        }
        if let (Outcome::Served, Some(permit), Some(connection)) =
            (self.call.outcome, &self.call.permit, self.connection.take())
        {
            permit.upstream.keep(connection);
        }
    }
}
