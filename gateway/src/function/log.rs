//! The last lines that a function's instances have printed.

use std::collections::VecDeque;
use std::sync::Arc;

use futures_util::{Stream, stream};
use parking_lot::Mutex;
use preheat_core::Time;
use tokio::sync::Notify;

const MAX_LINES: usize = 1000;
const MAX_BYTES: usize = 256 << 10;

/// What an instance printed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LogLine {
    /// When the gateway read it.
    pub time: Time,
    /// The instance's number.
    pub instance: u32,
    /// Without control characters or secrets.
    pub text: String,
}

#[derive(Default)]
pub(crate) struct Log {
    kept: Mutex<Kept>,
    changed: Notify,
}

#[derive(Default)]
struct Kept {
    lines: VecDeque<LogLine>,
    bytes: usize,
    forgotten: usize,
    is_closed: bool,
}

impl Log {
    pub(super) fn push(&self, line: LogLine) {
        let mut kept = self.kept.lock();
        kept.bytes += line.text.len();
        kept.lines.push_back(line);
        while kept.lines.len() > MAX_LINES || kept.bytes > MAX_BYTES {
            kept.bytes -= kept.lines.pop_front().map_or(0, |oldest| oldest.text.len());
            kept.forgotten += 1;
        }
        self.changed.notify_waiters();
    }

    pub(super) fn close(&self) {
        self.kept.lock().is_closed = true;
        self.changed.notify_waiters();
    }

    /// A reader that falls behind skips what has been forgotten.
    pub(crate) fn read(self: Arc<Self>, since: Time, tail: usize, follow: bool) -> impl Stream<Item = LogLine> {
        let (first, end) = {
            let Kept { lines, forgotten, .. } = &*self.kept.lock();
            let skipped = lines.partition_point(|line| line.time < since).max(lines.len().saturating_sub(tail));
            (forgotten + skipped, if follow { usize::MAX } else { forgotten + lines.len() })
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
                let kept = self.kept.lock();
                let number = next.max(kept.forgotten);
                match kept.lines.get(number - kept.forgotten) {
                    _ if number >= end => return None,
                    Some(line) => return Some((line.clone(), number)),
                    None if kept.is_closed => return None,
                    None => {}
                }
            }
            changed.await;
        }
    }
}
