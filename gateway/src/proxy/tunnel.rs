//! Carries an upgraded connection, which keeps its instance busy for as long as it lasts.

use std::io;
use std::time::Duration;

use preheat_storage::Outcome;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadHalf, WriteHalf};
use tokio::time::timeout;

use super::frames::{Frames, GOODBYE_TO_CALLER, GOODBYE_TO_INSTANCE};
use super::open_call::OpenCall;
use super::progress::Progress;
use crate::http1::{Connection, Reader};
use crate::server::Counted;

/// How long one direction may go on after the other has ended.
const HALF_OPEN_TIMEOUT: Duration = Duration::from_secs(5);
const GOODBYE_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) struct Tunnel {
    pub(super) instance: Connection,
    pub(super) is_websocket: bool,
    pub(super) call: OpenCall,
}

impl Tunnel {
    pub(crate) async fn carry(self: Box<Self>, from_caller: Reader<ReadHalf<Counted>>, to_caller: WriteHalf<Counted>) {
        let Self { instance, is_websocket, mut call } = *self;
        let Some(permit) = &call.permit else { return };
        let progress = Progress::new();
        let (mut up, mut down) =
            (Pipe::new(from_caller, instance.writer, &progress), Pipe::new(instance.reader, to_caller, &progress));
        let function = &call.route.function;

        let carried = async {
            let has_caller_ended = tokio::select! {
                ended = up.copy() => ended.map(|()| true)?,
                ended = down.copy() => ended.map(|()| false)?,
            };
            timeout(HALF_OPEN_TIMEOUT, async { if has_caller_ended { down.copy().await } else { up.copy().await } })
                .await?
        };
        let is_cut = tokio::select! {
            // An instance that is told to stop may hang up at once, and that is no reason to skip the goodbye.
            biased;
            () = permit.upstream.retired.cancelled() => true,
            () = function.shared.cut_calls.cancelled() => true,
            () = progress.until_still_for(call.route.settings.stream_timeout) => {
                function.count_error("stream-deadline");
                true
            }
            _ = carried => false,
        };
        if is_cut && is_websocket {
            let goodbyes = async { tokio::join!(up.close(GOODBYE_TO_INSTANCE), down.close(GOODBYE_TO_CALLER)) };
            let _ = timeout(GOODBYE_TIMEOUT, goodbyes).await;
        }
        call.outcome = if is_cut && !is_websocket { Outcome::Failed } else { Outcome::Served };
    }
}

/// One direction. It can be interrupted at any point without losing a byte.
struct Pipe<'a, R, W> {
    from: Reader<R>,
    to: W,
    frames: Frames,
    progress: &'a Progress,
}

impl<'a, R: AsyncRead + Unpin, W: AsyncWrite + Unpin> Pipe<'a, R, W> {
    fn new(from: Reader<R>, to: W, progress: &'a Progress) -> Self {
        Self { from, to, frames: Frames::default(), progress }
    }

    async fn copy(&mut self) -> io::Result<()> {
        while self.pass(usize::MAX).await? {}
        self.to.shutdown().await
    }

    /// Returns whether there was anything left to pass on.
    async fn pass(&mut self, most: usize) -> io::Result<bool> {
        self.to.flush().await?;
        let read = self.from.fill().await?;
        if read.is_empty() {
            return Ok(false);
        }
        let written = self.to.write(&read[..most.min(read.len())]).await?;
        self.frames.pass(&read[..written]);
        self.from.consume(written);
        self.progress.moved();
        Ok(written > 0)
    }

    /// Ends the frame under way, says goodbye, and waits for the answer to the other direction's goodbye.
    async fn close(&mut self, goodbye: &[u8]) -> io::Result<()> {
        while self.frames.left() > 0 && self.pass(self.frames.left()).await? {}
        if self.frames.left() == 0 && !self.frames.has_closed {
            // One side may be gone, and the other's answer must still be read.
            let _ = self.to.write_all(goodbye).await;
        }
        let _ = self.to.flush().await;
        while !self.frames.has_closed
            && let read @ [_, ..] = self.from.fill().await?
        {
            let length = read.len();
            self.frames.pass(read);
            self.from.consume(length);
        }
        Ok(())
    }
}
