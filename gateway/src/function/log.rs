//! The last lines that a function's instances have printed.

use std::collections::VecDeque;
use std::sync::Arc;

use futures_util::{Stream, stream};
use parking_lot::Mutex;
use preheat_core::Time;
use tokio::sync::Notify;

const MAX_LINES: usize = 1000;
const MAX_BYTES: usize = 256 << 10;

/// A line that an instance printed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LogLine {
    /// When the gateway read the line.
    pub time: Time,
    /// The instance's number.
    pub instance: u32,
    /// The text of the line, without control characters or secrets.
    pub text: String,
}

#[derive(Default)]
pub(crate) struct Log {
    buffer: Mutex<Buffer>,
    changed: Notify,
}

#[derive(Default)]
struct Buffer {
    lines: VecDeque<LogLine>,
    bytes: usize,
    dropped: usize,
    is_closed: bool,
}

impl Log {
    pub(super) fn push(&self, line: LogLine) {
        let mut buffer = self.buffer.lock();
        buffer.bytes += line.text.len();
        buffer.lines.push_back(line);
        while buffer.lines.len() > MAX_LINES || buffer.bytes > MAX_BYTES {
            buffer.bytes -= buffer.lines.pop_front().map_or(0, |oldest| oldest.text.len());
            buffer.dropped += 1;
        }
        self.changed.notify_waiters();
    }

    pub(super) fn close(&self) {
        self.buffer.lock().is_closed = true;
        self.changed.notify_waiters();
    }

    /// Streams the selected lines. A reader that falls behind skips the lines that have been dropped.
    pub(crate) fn read(self: Arc<Self>, since: Time, tail: usize, follow: bool) -> impl Stream<Item = LogLine> {
        let (first, end) = {
            let Buffer { lines, dropped, .. } = &*self.buffer.lock();
            let skipped = lines.partition_point(|line| line.time < since).max(lines.len().saturating_sub(tail));
            (dropped + skipped, if follow { usize::MAX } else { dropped + lines.len() })
        };
        stream::unfold((self, first), move |(log, next)| async move {
            let (line, number) = log.line_from(next, end).await?;
            Some((line, (log, number + 1)))
        })
    }

    async fn line_from(&self, next: usize, end: usize) -> Option<(LogLine, usize)> {
        loop {
            let changed = self.changed.notified();
            {
                let buffer = self.buffer.lock();
                let number = next.max(buffer.dropped);
                match buffer.lines.get(number - buffer.dropped) {
                    _ if number >= end => return None,
                    Some(line) => return Some((line.clone(), number)),
                    None if buffer.is_closed => return None,
                    None => {}
                }
            }
            changed.await;
        }
    }
}
