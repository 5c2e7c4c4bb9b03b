//! The body of a caller's request, in either version of HTTP.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use axum::BoxError;
use http_body_util::{BodyExt, Limited};
use hyper::body::{Body, Bytes, Frame, Incoming, SizeHint};
use tokio::io::AsyncRead;
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use crate::http1::{Decoder, Fault, Reader};

/// Of a body that nobody wants. Many clients send all before they listen, and would see only a reset.
const MOST_DISCARDED: usize = 4 << 20;
const DISCARD_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) enum Inbound {
    /// It came with its head.
    Whole(Option<Bytes>),
    Fed(Box<Fed>),
    Multiplexed(Incoming),
}

pub(crate) struct Fed {
    /// The end is sent as a message, so that a feed that failed is not taken for it.
    frames: mpsc::Receiver<Option<Frame<Bytes>>>,
    left: Option<u64>,
    wanted: Option<oneshot::Sender<()>>,
}

/// The connection's end of a body that is still to come.
pub(super) struct Feed {
    decoder: Decoder,
    frames: mpsc::Sender<Option<Frame<Bytes>>>,
}

impl Inbound {
    /// `wanted` is told when the body is first read.
    pub(super) fn fed(decoder: Decoder, wanted: Option<oneshot::Sender<()>>) -> (Self, Feed) {
        let (sender, frames) = mpsc::channel(1);
        let left = if let Decoder::Length(length) = decoder { Some(length) } else { None };
        (Self::Fed(Box::new(Fed { frames, left, wanted })), Feed { decoder, frames: sender })
    }

    /// For a refused request. In HTTP/1.1 its [`Feed`] sees to that.
    pub(crate) fn discard(self) {
        if matches!(self, Self::Multiplexed(_)) && !self.is_end_stream() {
            let mut body = Limited::new(self, MOST_DISCARDED);
            tokio::spawn(timeout(DISCARD_TIMEOUT, async move { while let Some(Ok(_)) = body.frame().await {} }));
        }
    }
}

impl Feed {
    /// Returns whether the body was read to its end.
    pub(super) async fn run(self, reader: &mut Reader<impl AsyncRead + Unpin>) -> bool {
        let Self { mut decoder, frames } = self;
        while !decoder.is_done() {
            let frame = tokio::select! {
                biased;
                () = frames.closed() => return timeout(DISCARD_TIMEOUT, skip(decoder, reader)).await == Ok(true),
                frame = poll_fn(|context| decoder.poll_frame(reader, context)) => frame,
            };
            let Ok(frame) = frame else { return false };
            let _ = frames.send(frame).await;
        }
        true
    }
}

async fn skip(mut decoder: Decoder, reader: &mut Reader<impl AsyncRead + Unpin>) -> bool {
    let mut skipped = 0;
    while skipped < MOST_DISCARDED
        && let Ok(Some(frame)) = poll_fn(|context| decoder.poll_frame(reader, context)).await
    {
        skipped += frame.data_ref().map_or(0, Bytes::len);
    }
    decoder.is_done()
}

impl Fed {
    fn poll_frame(&mut self, context: &mut Context<'_>) -> Poll<Result<Option<Frame<Bytes>>, Fault>> {
        if self.left == Some(0) {
            return Poll::Ready(Ok(None));
        }
        self.wanted.take().map(|wanted| wanted.send(()));
        let frame = ready!(self.frames.poll_recv(context)).ok_or(Fault::Closed)?;
        // Nothing follows trailers.
        let data = frame.as_ref().and_then(Frame::data_ref);
        self.left = data.map_or(Some(0), |data| self.left.map(|left| left - data.len() as u64));
        Poll::Ready(Ok(frame))
    }
}

impl Body for Inbound {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        match self.get_mut() {
            Self::Whole(bytes) => Poll::Ready(bytes.take().map(|bytes| Ok(Frame::data(bytes)))),
            Self::Fed(body) => body.poll_frame(context).map(Result::transpose).map_err(BoxError::from),
            Self::Multiplexed(body) => Pin::new(body).poll_frame(context).map_err(BoxError::from),
        }
    }

    fn is_end_stream(&self) -> bool {
        match self {
            Self::Whole(bytes) => bytes.is_none(),
            Self::Fed(body) => body.left == Some(0),
            Self::Multiplexed(body) => body.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Whole(bytes) => SizeHint::with_exact(bytes.as_ref().map_or(0, Bytes::len) as u64),
            Self::Fed(body) => body.left.map(SizeHint::with_exact).unwrap_or_default(),
            Self::Multiplexed(body) => body.size_hint(),
        }
    }
}
