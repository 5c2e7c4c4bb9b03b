//! The body of a response on its way to a caller.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use axum::BoxError;
use hyper::body::{Body, Bytes, Frame, SizeHint};
use preheat_storage::Outcome;
use tokio::time::{Instant, Sleep, sleep_until};

use super::Tunnel;
use super::open_call::OpenCall;
use super::progress::{Progress, Stage, after};
use crate::function::{Answer, Ending};

type Polled = Poll<Option<Result<Frame<Bytes>, BoxError>>>;

pub(crate) enum Reply {
    Call(Box<CallBody>),
    Own(axum::body::Body),
    /// Empty. The connection then belongs to this.
    Tunnel(Box<Tunnel>),
}

impl Body for Reply {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context<'_>) -> Polled {
        match self.get_mut() {
            Self::Call(body) => Pin::new(body).poll_frame(context),
            Self::Own(body) => Pin::new(body).poll_frame(context).map_err(axum::Error::into_inner),
            Self::Tunnel(_) => Poll::Ready(None),
        }
    }

    fn is_end_stream(&self) -> bool {
        match self {
            Self::Call(body) => body.is_end_stream(),
            Self::Own(body) => body.is_end_stream(),
            Self::Tunnel(_) => true,
        }
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Own(body) => body.size_hint(),
            Self::Call(_) | Self::Tunnel(_) => SizeHint::default(),
        }
    }
}

/// An instance's body, which keeps the instance busy until it has been passed on or dropped.
///
/// It gives no size hint, which would become a `Content-Length` that the instance never sent.
pub(crate) struct CallBody {
    body: Answer,
    upload: Option<Arc<Progress>>,
    /// Made only when the instance keeps us waiting.
    silence: Option<Pin<Box<Sleep>>>,
    is_silent: bool,
    pub(super) call: OpenCall,
}

impl CallBody {
    pub(super) fn new(body: Answer, upload: Option<Arc<Progress>>, call: OpenCall) -> Self {
        Self { body, upload, silence: None, is_silent: false, call }
    }

    fn poll_silence(&mut self, context: &mut Context<'_>) -> Poll<()> {
        let limit = self.call.route.settings.stream_timeout;
        let timer = self.silence.get_or_insert_with(|| Box::pin(sleep_until(Instant::now())));
        if !std::mem::replace(&mut self.is_silent, true) {
            timer.as_mut().reset(after(Instant::now(), limit));
        }
        loop {
            ready!(timer.as_mut().poll(context));
            match self.upload.as_ref().map(|upload| after(upload.last(), limit)) {
                Some(later) if later > timer.deadline() => timer.as_mut().reset(later),
                _ => return Poll::Ready(()),
            }
        }
    }
}

impl Body for CallBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Polled {
        let Poll::Ready(frame) = Pin::new(&mut self.body).poll_frame(context) else {
            ready!(self.poll_silence(context));
            self.call.outcome = Outcome::Failed;
            self.call.route.function.count_error("stream-deadline");
            return Poll::Ready(Some(Err("the stream was silent for its stream_timeout".into())));
        };
        self.is_silent = false;
        match &frame {
            Some(Ok(frame)) if frame.is_data() => {}
            Some(Err(_)) => {
                self.call.outcome = Outcome::Failed;
                if self.upload.as_ref().is_none_or(|upload| upload.stage() != Stage::Broken) {
                    self.call.ending = Ending::Failed;
                }
                self.call.permit.iter().for_each(|permit| permit.upstream.doubt());
            }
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
        self.upload.as_ref().inspect(|upload| upload.end_call());
        if self.call.outcome == Outcome::Abandoned && self.body.is_end_stream() {
            self.call.outcome = Outcome::Served;
        }
        if let Some(permit) = &self.call.permit {
            permit.upstream.take_back(std::mem::take(&mut self.body));
        }
    }
}
