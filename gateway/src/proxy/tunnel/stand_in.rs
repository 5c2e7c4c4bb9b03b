//! Takes the instance's place at a caller's WebSocket while the function sleeps.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;

use hyper::StatusCode;
use hyper::header::{HeaderValue, SEC_WEBSOCKET_PROTOCOL};
use hyper::http::request::Parts;
use hyper::upgrade::Upgraded;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncWrite, AsyncWriteExt, copy_buf, sink};
use tokio::time::{Instant, timeout, timeout_at};

use super::CLOSE_TIMEOUT;
use super::websocket::{CLOSE_TO_CALLER, Frames, PING_TO_CALLER};
use crate::headers;
use crate::instance::Caller;
use crate::proxy::record::CallRecord;
use crate::proxy::sleep::Sleep;
use crate::routes::Route;
use crate::upload::{Upload, deadline};

/// How a WebSocket was opened.
pub(in crate::proxy) struct Handshake {
    pub(in crate::proxy) request: Parts,
    pub(in crate::proxy) caller: Option<IpAddr>,
    /// The subprotocol that the instance chose.
    pub(in crate::proxy) protocol: Option<HeaderValue>,
}

/// Waits for the caller's next message, wakes the function and opens the same WebSocket there. Returns what has been
/// read of that message, the new connection and its call. Otherwise it closes the caller's WebSocket.
pub(super) async fn run(
    mut from: impl AsyncBufRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    route: &Arc<Route>,
    handshake: &Handshake,
    sleep: Sleep,
) -> Option<(Vec<u8>, Upgraded, CallRecord)> {
    let max_heartbeat = route.http.heartbeat_bytes.unwrap_or(0).into();
    if let Some(first_bytes) = until_message(&mut from, &mut to, max_heartbeat, sleep).await.ok()?
        && let Some((instance, call)) = Box::pin(reopen(route, handshake)).await
    {
        return Some((first_bytes, instance, call));
    }
    to.write_all(CLOSE_TO_CALLER).await.ok()?;
    to.shutdown().await.ok()?;
    // Closing a socket that has unread bytes resets it, and the caller might then miss the Close frame.
    let _ = timeout(CLOSE_TIMEOUT, copy_buf(&mut from, &mut sink())).await;
    None
}

/// Sends and answers pings until a message begins, and returns the head of its frame. Returns `None` if the WebSocket
/// should be closed instead.
async fn until_message(
    mut from: impl AsyncBufRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    max_heartbeat: u64,
    mut sleep: Sleep,
) -> io::Result<Option<Vec<u8>>> {
    let (mut frames, mut frame_so_far) = (Frames::default(), Vec::new());
    while frames.largest_message <= max_heartbeat {
        if frames.left() == 0 {
            frame_so_far.clear();
        }
        let reply = tokio::select! {
            is_due = sleep.until_heartbeat() => if is_due { PING_TO_CALLER.to_vec() } else { return Ok(None) },
            read = from.fill_buf() => {
                let read @ [_, ..] = read? else { return Ok(None) };
                let piece = &read[..read.len().min(frames.left().max(1))];
                frames.pass(piece);
                // A head is read a byte at a time, and the payload of a heartbeat is not needed.
                frame_so_far.extend(&piece[..1]);
                let length = piece.len();
                from.consume(length);
                std::mem::take(&mut frames.pong)
            }
        };
        if frames.has_closed {
            return Ok(None);
        }
        to.write_all(&reply).await?;
        to.flush().await?;
    }
    Ok(Some(frame_so_far))
}

async fn reopen(
    route: &Arc<Route>,
    Handshake { request, caller, protocol }: &Handshake,
) -> Option<(Upgraded, CallRecord)> {
    let (mut call, source) = (CallRecord::new(route.clone()), headers::source(request, *caller));
    let instance = call.permit.insert(route.function.admit(None, || source.clone()).await.ok()?).instance.clone();
    let mut sender = Caller { id: None, has_left: &false.into(), has_retried: false };
    let give_up_at = deadline(Instant::now(), route.settings.response_timeout);
    let (response, _connection) =
        timeout_at(give_up_at, instance.send(request, Upload::EMPTY, &mut sender)).await.ok()?.ok()?;
    call.begin_response();
    call.status = response.status().as_u16();
    if response.status() != StatusCode::SWITCHING_PROTOCOLS
        || response.headers().get(SEC_WEBSOCKET_PROTOCOL) != protocol.as_ref()
    {
        return None;
    }
    call.begin_stream(source);
    Some((hyper::upgrade::on(response).await.ok()?, call))
}
