//! The body of a request on its way to an instance.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use axum::BoxError;
use http_body_util::BodyExt;
use hyper::body::{Body, Bytes, Frame, SizeHint};
use preheat_core::Span;
use tokio::time::{Instant, Sleep, sleep_until};

use super::progress::{Progress, Stage, after};
use crate::server::Inbound;

const MOST_READ_AHEAD: usize = 64 << 10;

pub(crate) enum Upload {
    Whole(Option<Bytes>),
    Streamed(Box<Streamed>),
}

pub(crate) struct Streamed {
    /// What was read while the call waited, and the trailers if they came too.
    ahead: Vec<u8>,
    trailers: Option<Frame<Bytes>>,
    rest: Inbound,
    progress: Arc<Progress>,
    patience: Span,
    stall: Option<Pin<Box<Sleep>>>,
}

type Polled = Poll<Option<Result<Frame<Bytes>, BoxError>>>;

impl Default for Upload {
    fn default() -> Self {
        Self::Whole(None)
    }
}

impl Upload {
    pub(super) fn new(rest: Inbound, patience: Span) -> Self {
        match rest {
            Inbound::Whole(bytes) => Self::Whole(bytes),
            rest if rest.is_end_stream() => Self::Whole(None),
            rest => {
                let (ahead, progress) = (Vec::new(), Arc::new(Progress::new()));
                Self::Streamed(Box::new(Streamed { ahead, trailers: None, rest, progress, patience, stall: None }))
            }
        }
    }

    pub(super) fn progress(&self) -> Option<Arc<Progress>> {
        if let Self::Streamed(upload) = self { Some(upload.progress.clone()) } else { None }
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
            upload.rest.discard();
        }
    }
}

impl Streamed {
    fn poll_frame(&mut self, context: &mut Context<'_>) -> Polled {
        let ahead = (!self.ahead.is_empty()).then(|| Frame::data(std::mem::take(&mut self.ahead).into()));
        let polled = match ahead.or_else(|| self.trailers.take()) {
            Some(frame) => Poll::Ready(Some(Ok(frame))),
            None => Pin::new(&mut self.rest).poll_frame(context),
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
