//! The body of a response on its way to a caller.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use axum::BoxError;
use hyper::body::{Body, Bytes, Frame, Incoming};
use preheat_storage::Outcome;
use tokio::time::{Instant, Sleep, sleep_until};

use super::record::CallRecord;
use crate::function::CallOutcome;
use crate::instance::UsedConnection;
use crate::upload::{Progress, Stage, deadline};

/// An instance's body. It keeps the instance busy until it has been passed on or dropped.
///
/// It gives no size hint, since that would become a `Content-Length` that the instance never sent.
pub(super) struct ResponseBody {
    body: Incoming,
    connection: Option<UsedConnection>,
    upload: Option<Arc<Progress>>,
    /// The timer for `stream_timeout`. It is made only when the instance keeps the caller waiting.
    idle_timer: Option<Pin<Box<Sleep>>>,
    is_idle: bool,
    /// An error that is returned at the next poll, so that hyper first sends what it has buffered.
    error: Option<BoxError>,
    pub(super) record: CallRecord,
    /// Whether `stream_timeout` does not apply, because silence lets the function sleep instead.
    pub(super) may_be_silent: bool,
}

impl ResponseBody {
    pub(super) fn new(
        body: Incoming,
        connection: Option<UsedConnection>,
        upload: Option<Arc<Progress>>,
        record: CallRecord,
    ) -> Self {
        Self { body, connection, upload, idle_timer: None, is_idle: false, error: None, record, may_be_silent: false }
    }

    /// Completes when nothing has moved in either direction for the function's `stream_timeout`.
    fn poll_idle(&mut self, context: &mut Context<'_>) -> Poll<()> {
        if self.may_be_silent {
            return Poll::Pending;
        }
        let timeout = self.record.route.settings.stream_timeout;
        let timer = self.idle_timer.get_or_insert_with(|| Box::pin(sleep_until(Instant::now())));
        if !std::mem::replace(&mut self.is_idle, true) {
            timer.as_mut().reset(deadline(Instant::now(), timeout));
        }
        loop {
            ready!(timer.as_mut().poll(context));
            match self.upload.as_ref().map(|upload| deadline(upload.last_activity(), timeout)) {
                Some(later) if later > timer.deadline() => timer.as_mut().reset(later),
                _ => return Poll::Ready(()),
            }
        }
    }
}

impl Body for ResponseBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        if let Some(error) = self.error.take() {
            return Poll::Ready(Some(Err(error)));
        }
        let Poll::Ready(frame) = Pin::new(&mut self.body).poll_frame(context) else {
            ready!(self.poll_idle(context));
            self.record.outcome = Outcome::Failed;
            self.record.route.function.count_error("stream-deadline");
            return Poll::Ready(Some(Err("the stream was silent for its stream_timeout".into())));
        };
        self.is_idle = false;
        match frame.transpose() {
            Ok(frame) => {
                // Trailers are the last frame that is read.
                if frame.as_ref().is_none_or(Frame::is_trailers) {
                    self.record.outcome = Outcome::Served;
                }
                Poll::Ready(frame.map(Ok))
            }
            Err(error) => {
                self.record.outcome = Outcome::Failed;
                if self.upload.as_ref().is_none_or(|upload| upload.stage() != Stage::Broken) {
                    self.record.ending = CallOutcome::Failed;
                    self.record.permit.iter().for_each(|permit| permit.instance.require_probe());
                }
                self.error = Some(error.into());
                context.waker().wake_by_ref();
                Poll::Pending
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        self.error.is_none() && self.body.is_end_stream()
    }
}

impl Drop for ResponseBody {
    /// The connection is released before the permit, so that the next call finds it.
    fn drop(&mut self) {
        self.upload.as_ref().inspect(|upload| upload.end_call());
        if self.record.outcome == Outcome::Abandoned && self.body.is_end_stream() {
            self.record.outcome = Outcome::Served;
        }
        if self.record.outcome == Outcome::Served
            && let (Some(permit), Some(connection)) = (&self.record.permit, self.connection.take())
        {
            permit.instance.release(connection);
        }
    }
}
