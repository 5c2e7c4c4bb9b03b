//! Frees the instance of an HTTP/2 caller that has stopped reading.
//!
//! Such a caller closes only its stream's window, so the socket shows nothing, and the server stops asking
//! the body for more. The deadline therefore needs a task of its own.

use std::time::Duration;

use axum::body::Body;
use futures_util::stream;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Body as _;
use tokio::sync::mpsc;
use tokio::time::timeout;

/// Ends a body if the caller reads nothing for `limit`. `guard` is held until the body has been sent or abandoned.
pub(super) fn with_read_timeout(mut body: Body, limit: Duration, guard: impl Send + 'static) -> Body {
    if body.is_end_stream() {
        return body;
    }
    let (frames, mut relayed) = mpsc::channel(2);
    tokio::spawn(async move {
        let _guard = guard;
        loop {
            let frame = tokio::select! {
                biased;
                frame = body.frame() => frame,
                () = frames.closed() => return,
            };
            let is_last = !matches!(frame, Some(Ok(_)));
            if !matches!(timeout(limit, frames.send(frame)).await, Ok(Ok(()))) || is_last {
                return;
            }
        }
    });
    // The end of the body is sent as a message, so that a relay that gave up is not mistaken for a complete body.
    let gave_up = || Some(Err(axum::Error::new("the caller read nothing for its client_timeout")));
    let relayed = stream::poll_fn(move |context| relayed.poll_recv(context).map(|frame| frame.unwrap_or_else(gave_up)));
    Body::new(StreamBody::new(relayed))
}
