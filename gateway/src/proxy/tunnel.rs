//! Carries an upgraded connection, which keeps its instance busy for as long as it lasts.

use std::io;
use std::time::Duration;

use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use preheat_storage::Outcome;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader, split};
use tokio::time::timeout;

use super::record::CallRecord;
use super::websocket::{CLOSE_TO_CALLER, CLOSE_TO_INSTANCE, Frames};
use crate::upload::Progress;

const UPGRADE_TIMEOUT: Duration = Duration::from_secs(5);
/// How long one direction may go on after the other has ended.
const HALF_OPEN_TIMEOUT: Duration = Duration::from_secs(5);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) async fn run(caller: OnUpgrade, instance: OnUpgrade, is_websocket: bool, mut call: CallRecord) {
    let upgraded = timeout(UPGRADE_TIMEOUT, async { tokio::try_join!(caller, instance) }).await;
    let (Ok(Ok((caller, instance))), Some(permit)) = (upgraded, &call.permit) else { return };
    let ((from_caller, to_caller), (from_instance, to_instance)) =
        (split(TokioIo::new(caller)), split(TokioIo::new(instance)));
    let progress = Progress::new();
    let (mut up, mut down) =
        (Pipe::new(from_caller, to_instance, &progress), Pipe::new(from_instance, to_caller, &progress));
    let function = &call.route.function;

    let carried = async {
        let has_caller_ended = tokio::select! {
            ended = up.copy() => ended.map(|()| true)?,
            ended = down.copy() => ended.map(|()| false)?,
        };
        timeout(HALF_OPEN_TIMEOUT, async { if has_caller_ended { down.copy().await } else { up.copy().await } }).await?
    };
    let is_cut = tokio::select! {
        // An instance that is told to stop may hang up at once, and the caller must still get a Close frame.
        biased;
        () = permit.instance.retired.cancelled() => true,
        () = function.context.cut_calls.cancelled() => true,
        () = progress.until_idle_for(call.route.settings.stream_timeout) => {
            function.count_error("stream-deadline");
            true
        }
        _ = carried => false,
    };
    if is_cut && is_websocket {
        let closing = async { tokio::join!(up.close(CLOSE_TO_INSTANCE), down.close(CLOSE_TO_CALLER)) };
        let _ = timeout(CLOSE_TIMEOUT, closing).await;
    }
    call.outcome = if is_cut && !is_websocket { Outcome::Failed } else { Outcome::Served };
}

/// One direction of a tunnel. It can be interrupted at any point without losing a byte.
struct Pipe<'a, R, W> {
    from: BufReader<R>,
    to: W,
    frames: Frames,
    progress: &'a Progress,
}

impl<'a, R: AsyncRead + Unpin, W: AsyncWrite + Unpin> Pipe<'a, R, W> {
    fn new(from: R, to: W, progress: &'a Progress) -> Self {
        Self { from: BufReader::new(from), to, frames: Frames::default(), progress }
    }

    async fn copy(&mut self) -> io::Result<()> {
        while self.pass(usize::MAX).await? {}
        self.to.shutdown().await
    }

    /// Copies up to `max_bytes`, and returns whether there was anything left to copy.
    async fn pass(&mut self, max_bytes: usize) -> io::Result<bool> {
        self.to.flush().await?;
        let read = self.from.fill_buf().await?;
        if read.is_empty() {
            return Ok(false);
        }
        let written = self.to.write(&read[..max_bytes.min(read.len())]).await?;
        self.frames.pass(&read[..written]);
        self.from.consume(written);
        self.progress.record_activity();
        Ok(written > 0)
    }

    /// Finishes the current frame, sends `close_frame`, and waits for the reply to the other direction's Close frame.
    async fn close(&mut self, close_frame: &[u8]) -> io::Result<()> {
        while self.frames.left() > 0 && self.pass(self.frames.left()).await? {}
        if self.frames.left() == 0 && !self.frames.has_closed {
            // One side may be gone, and the other's answer must still be read.
            let _ = self.to.write_all(close_frame).await;
        }
        let _ = self.to.flush().await;
        while !self.frames.has_closed
            && let read @ [_, ..] = self.from.fill_buf().await?
        {
            let length = read.len();
            self.frames.pass(read);
            self.from.consume(length);
        }
        Ok(())
    }
}
