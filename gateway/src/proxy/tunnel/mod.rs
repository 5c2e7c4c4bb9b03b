//! Carries an upgraded connection, which keeps its instance busy for as long as it lasts, unless only heartbeats move
//! on it and the function ignores those.

mod pipe;
mod stand_in;
mod websocket;

use std::time::Duration as StdDuration;

use hyper::upgrade::{OnUpgrade, Upgraded};
use hyper_util::rt::TokioIo;
use preheat_core::Duration;
use preheat_storage::Outcome;
use tokio::io::{AsyncBufRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, split};
use tokio::sync::watch;
use tokio::time::{Instant, timeout, timeout_at};

use self::pipe::{Pipe, Traffic};
use self::websocket::{CLOSE_TO_CALLER, CLOSE_TO_INSTANCE};
use super::record::CallRecord;
use super::sleep::Sleep;
use crate::upload::{Progress, deadline};

pub(super) use self::stand_in::Handshake;

const UPGRADE_TIMEOUT: StdDuration = StdDuration::from_secs(5);
/// How long one direction may go on after the other has ended.
const HALF_OPEN_TIMEOUT: StdDuration = StdDuration::from_secs(5);
const CLOSE_TIMEOUT: StdDuration = StdDuration::from_secs(2);
/// A WebSocket that has been connected to a new instance is closed at the first pause of this length. The caller then
/// connects by itself, and repeats whatever it does on a new connection, such as subscribing.
const RECONNECTION_PAUSE: Duration = Duration::from_secs(30);

/// `handshake` is `None` unless the connection is a WebSocket.
pub(super) async fn run(caller: OnUpgrade, instance: OnUpgrade, handshake: Option<Handshake>, mut call: CallRecord) {
    let upgraded = timeout(UPGRADE_TIMEOUT, async { tokio::try_join!(caller, instance) }).await;
    let Ok(Ok((caller, mut instance))) = upgraded else { return };
    let (from_caller, mut to_caller) = split(TokioIo::new(caller));
    let (mut from_caller, mut first_bytes, route) = (BufReader::new(from_caller), Vec::new(), call.route.clone());
    loop {
        let kind = Kind { is_websocket: handshake.is_some(), is_reconnected: !first_bytes.is_empty() };
        let sleep = carry(first_bytes.as_slice().chain(&mut from_caller), &mut to_caller, instance, kind, call).await;
        let Some((sleep, handshake)) = sleep.zip(handshake.as_ref()) else { return };
        let woken = stand_in::run(&mut from_caller, &mut to_caller, &route, handshake, sleep).await;
        let Some(woken) = woken else { return };
        (first_bytes, instance, call) = woken;
    }
}

#[derive(Clone, Copy)]
struct Kind {
    is_websocket: bool,
    /// Whether the caller opened the connection to an earlier instance.
    is_reconnected: bool,
}

/// Connects the caller to one instance. Returns `Some` if the function has gone to sleep, and the caller is still
/// there.
async fn carry(
    from_caller: impl AsyncBufRead + Unpin,
    to_caller: impl AsyncWrite + Unpin,
    instance: Upgraded,
    Kind { is_websocket, is_reconnected }: Kind,
    mut call: CallRecord,
) -> Option<Sleep> {
    let (route, serving) = (call.route.clone(), call.permit.as_ref()?.instance.serving.lock().clone());
    let heartbeat_bytes = route.http.heartbeat_bytes.filter(|_| is_websocket && call.may_go_quiet());
    let traffic = Traffic {
        progress: Progress::new(),
        max_heartbeat: heartbeat_bytes.map_or(u64::MAX, u64::from),
        messages: watch::Sender::new(()),
    };
    let (from_instance, to_instance) = split(TokioIo::new(instance));
    let mut up = Pipe::new(from_caller, to_instance, &traffic);
    let mut down = Pipe::new(BufReader::new(from_instance), to_caller, &traffic);

    let carried = async {
        let has_caller_ended = tokio::select! {
            ended = up.copy() => ended.map(|()| true)?,
            ended = down.copy() => ended.map(|()| false)?,
        };
        timeout(HALF_OPEN_TIMEOUT, async { if has_caller_ended { down.copy().await } else { up.copy().await } }).await?
    };
    let (function, mut messages) = (&route.function, traffic.messages.subscribe());
    let closing_pause = RECONNECTION_PAUSE.min(route.settings.idle / 2);
    let is_cut = tokio::select! {
        // An instance that is told to stop may hang up at once, and the caller must still get a Close frame.
        biased;
        () = serving.cancelled() => true,
        () = function.context.cut_calls.cancelled() => true,
        () = until_pause(traffic.messages.subscribe(), closing_pause), if is_reconnected => true,
        () = follow_messages(&mut call, &mut messages), if heartbeat_bytes.is_some() => true,
        () = traffic.progress.until_idle_for(route.settings.stream_timeout), if heartbeat_bytes.is_none() => {
            function.count_error("stream-deadline");
            true
        }
        _ = carried => false,
    };
    let is_between_frames = [&up.frames, &down.frames].iter().all(|frames| frames.left() == 0 && !frames.has_closed);
    let is_quiet = is_cut && call.is_quiet() && is_between_frames && !messages.has_changed().unwrap_or(true);
    if let Some(sleep) = is_quiet.then(|| Sleep::begin(function)).flatten() {
        let _ = timeout(CLOSE_TIMEOUT, up.to.write_all(CLOSE_TO_INSTANCE)).await;
        return Some(sleep);
    }
    if is_cut && is_websocket {
        let closing = async { tokio::join!(up.close(CLOSE_TO_INSTANCE), down.close(CLOSE_TO_CALLER)) };
        let _ = timeout(CLOSE_TIMEOUT, closing).await;
    }
    call.outcome = if is_cut && !is_websocket { Outcome::Failed } else { Outcome::Served };
    None
}

async fn until_pause(mut messages: watch::Receiver<()>, length: Duration) {
    while timeout_at(deadline(Instant::now(), length), messages.changed()).await.is_ok() {}
}

/// Ends the call whenever no message has moved for the function's `idle`, and begins another with the next message.
/// Returns if that message comes too late for the instance.
async fn follow_messages(call: &mut CallRecord, messages: &mut watch::Receiver<()>) {
    loop {
        until_pause(messages.clone(), call.route.settings.idle).await;
        messages.mark_unchanged();
        call.go_quiet();
        let _ = messages.changed().await;
        if !call.reactivate() {
            return messages.mark_changed();
        }
    }
}
