//! Copies one direction of a tunnel.

use std::io;

use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::watch;

use super::websocket::Frames;
use crate::upload::Progress;

/// What has moved through a tunnel, in either direction.
pub(super) struct Traffic {
    pub(super) progress: Progress,
    /// A data frame of up to this size is a heartbeat.
    pub(super) max_heartbeat: u64,
    /// Signals each message that is not a heartbeat.
    pub(super) messages: watch::Sender<()>,
}

/// One direction of a tunnel. It can be interrupted at any point without losing a byte.
pub(super) struct Pipe<'a, R, W> {
    from: R,
    pub(super) to: W,
    pub(super) frames: Frames,
    traffic: &'a Traffic,
}

impl<'a, R: AsyncBufRead + Unpin, W: AsyncWrite + Unpin> Pipe<'a, R, W> {
    pub(super) fn new(from: R, to: W, traffic: &'a Traffic) -> Self {
        Self { from, to, frames: Frames::default(), traffic }
    }

    pub(super) async fn copy(&mut self) -> io::Result<()> {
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
        self.traffic.progress.record_activity();
        if std::mem::take(&mut self.frames.largest_message) > self.traffic.max_heartbeat {
            self.traffic.messages.send_replace(());
        }
        Ok(written > 0)
    }

    /// Finishes the current frame, sends `close_frame`, and waits for the reply to the other direction's Close frame.
    pub(super) async fn close(&mut self, close_frame: &[u8]) -> io::Result<()> {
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
