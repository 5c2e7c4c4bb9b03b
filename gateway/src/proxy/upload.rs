//! The body of a request on its way to an instance.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use axum::BoxError;
use http_body_util::{BodyExt, Limited};
use hyper::Request;
use hyper::body::{Body, Bytes, Frame, Incoming, SizeHint};
use hyper::header::EXPECT;
use preheat_core::Span;
use tokio::time::{Instant, Sleep, sleep_until, timeout};

use super::progress::{Progress, Stage, after};

const MOST_READ_AHEAD: usize = 64 << 10;
const MOST_DISCARDED: usize = 4 << 20;
const DISCARD_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) enum Upload {
    Whole(Option<Bytes>),
    Streamed(Box<Streamed>),
}

pub(crate) struct Streamed {
    /// What was read while the call waited, and the trailers if they came too.
    ahead: Vec<u8>,
    trailers: Option<Frame<Bytes>>,
    rest: Incoming,
    progress: Arc<Progress>,
    patience: Span,
    stall: Option<Pin<Box<Sleep>>>,
}

type Polled = Poll<Option<Result<Frame<Bytes>, BoxError>>>;

impl Upload {
    pub(super) fn new(rest: Incoming, progress: Option<Arc<Progress>>, patience: Span) -> Self {
        let streamed = |progress| Streamed { ahead: Vec::new(), trailers: None, rest, progress, patience, stall: None };
        progress.map_or(Self::Whole(None), |progress| Self::Streamed(Box::new(streamed(progress))))
    }

    /// Reads ahead for a waiting call. Behind a body that nobody reads, the server cannot see its caller leave.
    pub(super) async fn until_broken(&mut self) {
        while let Self::Streamed(upload) = self
            && upload.ahead.len() < MOST_READ_AHEAD
            && upload.trailers.is_none()
            && let Some(frame) = upload.rest.frame().await
        {
            match frame.map(Frame::into_data) {
                Ok(Ok(data)) => upload.ahead.extend_from_slice(&data),
                Ok(Err(trailers)) => upload.trailers = Some(trailers),
                Err(_) => return,
            }
        }
        std::future::pending().await
    }

    pub(crate) fn whole(bytes: Bytes) -> Self {
        Self::Whole(Some(bytes).filter(|bytes| !bytes.is_empty()))
    }

    pub(super) fn discard(self) {
        if let Self::Streamed(upload) = self {
            read_to_nowhere(upload.rest);
        }
    }
}

/// Reads some of a refused request. Many clients send all before they listen, and would see only a reset.
pub(crate) fn discard(request: Request<Incoming>) {
    if !request.body().is_end_stream() && !request.headers().contains_key(EXPECT) {
        read_to_nowhere(request.into_body());
    }
}

fn read_to_nowhere(body: Incoming) {
    let mut body = Limited::new(body, MOST_DISCARDED);
    tokio::spawn(timeout(DISCARD_TIMEOUT, async move { while let Some(Ok(_)) = body.frame().await {} }));
}

impl Streamed {
    fn poll_frame(&mut self, context: &mut Context<'_>) -> Polled {
        let ahead = (!self.ahead.is_empty()).then(|| Frame::data(std::mem::take(&mut self.ahead).into()));
        let polled = match ahead.or_else(|| self.trailers.take()) {
            Some(frame) => Poll::Ready(Some(Ok(frame))),
            None => Pin::new(&mut self.rest).poll_frame(context).map_err(BoxError::from),
        };
        self.progress.enter(match polled {
            Poll::Pending => Stage::AwaitingCaller,
            Poll::Ready(Some(Err(_))) => Stage::Broken,
            Poll::Ready(_) => Stage::Moving,
        });
        if polled.is_ready() {
            return polled;
        }
        // While its call lasts, the call's deadlines apply. An instance may answer early, and then none would.
        let stall = self.stall.get_or_insert_with(|| Box::pin(sleep_until(after(Instant::now(), self.patience))));
        loop {
            ready!(stall.as_mut().poll(context));
            if self.progress.has_call_ended() && after(self.progress.last(), self.patience) <= Instant::now() {
                return Poll::Ready(Some(Err("the upload has stalled".into())));
            }
            stall.as_mut().reset(after(Instant::now(), self.patience));
        }
    }
}

impl Body for Upload {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context<'_>) -> Polled {
        match self.get_mut() {
            Self::Whole(bytes) => Poll::Ready(bytes.take().map(|bytes| Ok(Frame::data(bytes)))),
            Self::Streamed(upload) => upload.poll_frame(context),
        }
    }

    fn is_end_stream(&self) -> bool {
        match self {
            Self::Whole(bytes) => bytes.is_none(),
            Self::Streamed(upload) => {
                upload.ahead.is_empty() && upload.trailers.is_none() && upload.rest.is_end_stream()
            }
        }
    }

    /// A streamed body's length, if it has one, is in its header.
    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Whole(bytes) => SizeHint::with_exact(bytes.as_ref().map_or(0, Bytes::len) as u64),
            Self::Streamed(_) => SizeHint::default(),
        }
    }
}
