//! The body of an instance's response, in either version of HTTP.

use std::pin::Pin;
use std::task::{Context, Poll};

use axum::BoxError;
use hyper::body::{Body, Bytes, Frame, Incoming};

use super::connections::Reuse;
use crate::http1::Download;

#[derive(Default)]
pub(crate) enum Answer {
    Http1(Download, Reuse),
    Http2(Incoming),
    #[default]
    Taken,
}

impl Answer {
    pub(crate) fn into_http1(self) -> Option<Download> {
        if let Self::Http1(download, _) = self { Some(download) } else { None }
    }
}

impl Body for Answer {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        match self.get_mut() {
            Self::Http1(body, _) => Pin::new(body).poll_frame(context).map_err(BoxError::from),
            Self::Http2(body) => Pin::new(body).poll_frame(context).map_err(BoxError::from),
            Self::Taken => Poll::Ready(None),
        }
    }

    fn is_end_stream(&self) -> bool {
        match self {
            Self::Http1(body, _) => body.is_end_stream(),
            Self::Http2(body) => body.is_end_stream(),
            Self::Taken => true,
        }
    }
}
