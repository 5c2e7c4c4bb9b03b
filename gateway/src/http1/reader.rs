//! A stream, and what has been read of it but not yet used. One that waits holds no buffer.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes, BytesMut};
use tokio::io::{AsyncRead, ReadBuf};

use super::Fault;

const MOST_PER_READ: usize = 64 << 10;

thread_local! {
    static SCRATCH: RefCell<Vec<u8>> = RefCell::new(vec![0; MOST_PER_READ]);
}

pub(crate) struct Reader<R> {
    pub(super) stream: R,
    pub(super) unread: Bytes,
}

/// Nothing while the head is not whole, and then its length too.
pub(super) type Parsed<T> = Result<Option<(usize, T)>, Fault>;

impl<R: AsyncRead + Unpin> Reader<R> {
    pub(crate) fn new(stream: R) -> Self {
        Self { stream, unread: Bytes::new() }
    }

    pub(crate) fn into_inner(self) -> R {
        self.stream
    }

    /// What is unread, which is empty only at the stream's end.
    pub(crate) async fn fill(&mut self) -> io::Result<&[u8]> {
        if self.unread.is_empty() {
            self.more().await?;
        }
        Ok(&self.unread)
    }

    pub(crate) fn consume(&mut self, length: usize) {
        self.unread.advance(length);
        if self.unread.is_empty() {
            self.unread = Bytes::new();
        }
    }

    /// The next bytes, if they have all come.
    pub(crate) fn take(&mut self, length: u64) -> Option<Bytes> {
        (length <= self.unread.len() as u64).then(|| self.unread.split_to(length as usize))
    }

    /// Keeps what comes meanwhile. Behind too much of that, the end goes unseen.
    pub(crate) async fn until_closed(&mut self) {
        while self.unread.len() < MOST_PER_READ {
            if !matches!(self.more().await, Ok(true)) {
                return;
            }
        }
        std::future::pending().await
    }

    pub(crate) async fn head<T>(&mut self, largest: usize, parse: impl Fn(&[u8]) -> Parsed<T>) -> Result<T, Fault> {
        let mut seen = 0_usize;
        loop {
            // A head that trickles in is not parsed again for every byte.
            let fresh = &self.unread[seen.saturating_sub(2)..];
            let may_be_whole = !fresh.is_empty() && (seen == 0 || has_blank_line(fresh));
            match if may_be_whole { parse(&self.unread)? } else { None } {
                Some((length, head)) if length <= largest => {
                    self.consume(length);
                    return Ok(head);
                }
                None if self.unread.len() < largest => seen = self.unread.len(),
                _ => return Err(Fault::TooLarge),
            }
            if !self.more().await? {
                return Err(Fault::Closed);
            }
        }
    }

    fn more(&mut self) -> impl Future<Output = io::Result<bool>> {
        poll_fn(|context| self.poll_more(context))
    }

    /// Returns whether the stream goes on.
    pub(super) fn poll_more(&mut self, context: &mut Context<'_>) -> Poll<io::Result<bool>> {
        SCRATCH.with_borrow_mut(|scratch| {
            let mut read = ReadBuf::new(scratch);
            ready!(Pin::new(&mut self.stream).poll_read(context, &mut read))?;
            self.unread = if self.unread.is_empty() {
                Bytes::copy_from_slice(read.filled())
            } else {
                let mut joined = BytesMut::from(std::mem::take(&mut self.unread));
                joined.extend_from_slice(read.filled());
                joined.freeze()
            };
            Poll::Ready(Ok(!read.filled().is_empty()))
        })
    }
}

fn has_blank_line(bytes: &[u8]) -> bool {
    (0..bytes.len()).any(|at| matches!(bytes[at..], [b'\n', b'\n', ..] | [b'\n', b'\r', b'\n', ..]))
}
