//! The body of a request on its way to an instance.

mod held;
mod progress;

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration as StdDuration;

use axum::BoxError;
use http_body_util::{BodyExt, Limited};
use hyper::body::{Body, Bytes, Frame, Incoming, SizeHint};
use hyper::header::{HeaderMap, HeaderName};
use preheat_core::Duration;
use tokio::runtime::Handle;
use tokio::time::{Instant, Sleep, sleep_until, timeout};

use crate::headers::is_forwarding;

pub(crate) use self::held::{HeldBody, HoldError};
pub(crate) use self::progress::{Progress, Stage, deadline};

const MAX_READ_AHEAD: usize = 64 << 10;
/// How much of an unwanted body is read and thrown away, and for how long.
const MAX_DISCARDED: usize = 4 << 20;
const DISCARD_TIMEOUT: StdDuration = StdDuration::from_secs(2);

pub(crate) enum Upload {
    /// The body is already in memory. `None` means that it is empty, or has been sent.
    Buffered(Option<Bytes>),
    StreamingBody(Box<StreamingBody>),
}

pub(crate) struct StreamingBody {
    /// What was read while the call waited for an instance.
    read_ahead: Vec<u8>,
    trailers: Option<Frame<Bytes>>,
    /// `None` once the caller has sent everything.
    rest: Option<Incoming>,
    /// The caller has sent `Expect: 100-continue`, which hyper answers when the body is first read.
    awaits_continue: bool,
    progress: Arc<Progress>,
    stall_timeout: Duration,
    stall_timer: Option<Pin<Box<Sleep>>>,
}

type NextFrame = Poll<Option<Result<Frame<Bytes>, BoxError>>>;

impl Upload {
    pub(crate) const EMPTY: Self = Self::Buffered(None);

    pub(crate) fn streamed(body: Incoming, awaits_continue: bool, stall_timeout: Duration) -> Self {
        if body.is_end_stream() {
            return Self::EMPTY;
        }
        Self::StreamingBody(Box::new(StreamingBody {
            read_ahead: Vec::new(),
            trailers: None,
            rest: Some(body),
            awaits_continue,
            progress: Arc::new(Progress::new()),
            stall_timeout,
            stall_timer: None,
        }))
    }

    pub(crate) fn buffered(bytes: impl Into<Bytes>) -> Self {
        Self::Buffered(Some(bytes.into()).filter(|bytes| !bytes.is_empty()))
    }

    pub(crate) fn progress(&self) -> Option<Arc<Progress>> {
        if let Self::StreamingBody(upload) = self { Some(upload.progress.clone()) } else { None }
    }

    /// Reads ahead while the call waits, and completes if the body breaks off. The server cannot see that a caller
    /// has left until it has read what that caller sent.
    pub(crate) async fn until_broken(&mut self) {
        while let Self::StreamingBody(upload) = self
            && !upload.awaits_continue
            && upload.read_ahead.len() < MAX_READ_AHEAD
            && let Some(rest) = &mut upload.rest
        {
            match rest.frame().await.map(|frame| frame.map(Frame::into_data)) {
                Some(Ok(Ok(data))) => upload.read_ahead.extend_from_slice(&data),
                Some(Ok(Err(trailers))) => (upload.trailers, upload.rest) = (Some(trailers), None),
                None => upload.rest = None,
                Some(Err(_)) => return,
            }
        }
        std::future::pending().await
    }
}

impl StreamingBody {
    fn poll_frame(&mut self, context: &mut Context<'_>) -> NextFrame {
        self.awaits_continue = false;
        let read_ahead =
            (!self.read_ahead.is_empty()).then(|| Frame::data(std::mem::take(&mut self.read_ahead).into()));
        let polled = match (read_ahead.or_else(|| self.trailers.take()), &mut self.rest) {
            (Some(frame), _) => Poll::Ready(Some(Ok(frame))),
            (None, Some(rest)) => Pin::new(rest).poll_frame(context),
            (None, None) => Poll::Ready(None),
        };
        let stage = match &polled {
            Poll::Pending => Stage::AwaitingCaller,
            Poll::Ready(Some(Err(_))) => Stage::Broken,
            Poll::Ready(Some(Ok(frame))) if frame.is_data() && !self.is_end_stream() => Stage::AwaitingInstance,
            Poll::Ready(_) => Stage::Done,
        };
        self.progress.enter(stage);
        self.rest.take_if(|_| matches!(stage, Stage::Done | Stage::Broken));
        match polled {
            Poll::Ready(frame) => Poll::Ready(frame.map(|frame| Ok(without_unsafe_trailers(frame?)))),
            Poll::Pending => self.poll_stall(context).map(|()| Some(Err("the upload has stalled".into()))),
        }
    }

    /// The call's own timeouts apply while it lasts. This one is for an upload that goes on after an early response.
    fn poll_stall(&mut self, context: &mut Context<'_>) -> Poll<()> {
        let next_check = || deadline(Instant::now(), self.stall_timeout);
        let timer = self.stall_timer.get_or_insert_with(|| Box::pin(sleep_until(next_check())));
        loop {
            ready!(timer.as_mut().poll(context));
            if self.progress.has_call_ended()
                && deadline(self.progress.last_activity(), self.stall_timeout) <= Instant::now()
            {
                return Poll::Ready(());
            }
            timer.as_mut().reset(next_check());
        }
    }

    fn is_end_stream(&self) -> bool {
        self.read_ahead.is_empty() && self.trailers.is_none() && self.rest.as_ref().is_none_or(Body::is_end_stream)
    }
}

impl Drop for StreamingBody {
    /// Discards the unread body. Many clients send their whole body before they read the response, and would otherwise
    /// see only a reset.
    fn drop(&mut self) {
        if let Some(rest) = self.rest.take().filter(|_| !self.awaits_continue)
            && let Ok(runtime) = Handle::try_current()
        {
            let mut rest = Limited::new(rest, MAX_DISCARDED);
            runtime.spawn(timeout(DISCARD_TIMEOUT, async move { while let Some(Ok(_)) = rest.frame().await {} }));
        }
    }
}

/// Some servers merge trailers into the headers, which would take them past the gateway's checks.
fn without_unsafe_trailers(mut frame: Frame<Bytes>) -> Frame<Bytes> {
    let is_unsafe = |name: &HeaderName| {
        is_forwarding(name)
            || ["authorization", "connection", "cookie", "host"].contains(&name.as_str())
            || name.as_str().starts_with("x-preheat-")
    };
    if let Some(trailers) = frame.trailers_mut() {
        let safe = trailers.iter().filter(|(name, _)| !is_unsafe(name));
        *trailers = HeaderMap::from_iter(safe.map(|(name, value)| (name.clone(), value.clone())));
    }
    frame
}

impl Body for Upload {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context<'_>) -> NextFrame {
        match self.get_mut() {
            Self::Buffered(bytes) => Poll::Ready(bytes.take().map(|bytes| Ok(Frame::data(bytes)))),
            Self::StreamingBody(upload) => upload.poll_frame(context),
        }
    }

    fn is_end_stream(&self) -> bool {
        match self {
            Self::Buffered(bytes) => bytes.is_none(),
            Self::StreamingBody(upload) => upload.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        let length = match self {
            Self::Buffered(bytes) => Some(bytes.as_ref().map_or(0, Bytes::len) as u64),
            Self::StreamingBody(upload) => {
                let rest = upload.rest.as_ref().and_then(|rest| rest.size_hint().exact());
                rest.map(|rest| rest + upload.read_ahead.len() as u64)
            }
        };
        length.map(SizeHint::with_exact).unwrap_or_default()
    }
}

#[test]
fn a_trailer_cannot_stand_in_for_a_header_that_the_gateway_checks() {
    let names = ["x-checksum", "authorization", "x-preheat-token", "x-real-ip", "true-client-ip", "x_forwarded_for"];
    let sent = HeaderMap::from_iter(names.map(|name| (HeaderName::from_static(name), 1_u16.into())));
    let passed = without_unsafe_trailers(Frame::trailers(sent)).into_trailers().unwrap();
    assert_eq!(Vec::from_iter(passed.keys().map(HeaderName::as_str)), ["x-checksum"]);
}
