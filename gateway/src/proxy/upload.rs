//! The body of a request on its way to an instance.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use http_body_util::{BodyExt, Limited};
use hyper::Request;
use hyper::body::{Body, Bytes, Frame, Incoming, SizeHint};
use hyper::header::EXPECT;
use tokio::time::timeout;

use super::progress::{Progress, Stage};

const MOST_DISCARDED: usize = 4 << 20;
const DISCARD_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) enum Upload {
    Whole(Option<Bytes>),
    Streamed(Incoming, Arc<Progress>),
}

impl Upload {
    pub(super) fn new(body: Incoming, progress: Option<Arc<Progress>>) -> Self {
        progress.map_or(Self::Whole(None), |progress| Self::Streamed(body, progress))
    }

    pub(crate) fn whole(bytes: Bytes) -> Self {
        Self::Whole(Some(bytes).filter(|bytes| !bytes.is_empty()))
    }

    pub(super) fn discard(self) {
        if let Self::Streamed(body, _) = self {
            read_to_nowhere(body);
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

impl Body for Upload {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        match self.get_mut() {
            Self::Whole(bytes) => Poll::Ready(bytes.take().map(|bytes| Ok(Frame::data(bytes)))),
            Self::Streamed(body, progress) => {
                let polled = Pin::new(body).poll_frame(context);
                progress.enter(match polled {
                    Poll::Pending => Stage::AwaitingCaller,
                    Poll::Ready(Some(Err(_))) => Stage::Broken,
                    Poll::Ready(_) => Stage::Moving,
                });
                polled
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        match self {
            Self::Whole(bytes) => bytes.is_none(),
            Self::Streamed(body, _) => body.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Whole(bytes) => SizeHint::with_exact(bytes.as_ref().map_or(0, Bytes::len) as u64),
            Self::Streamed(body, _) => body.size_hint(),
        }
    }
}
