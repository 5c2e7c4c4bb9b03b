//! The log, on standard error.

use std::io::{IsTerminal, stderr};

use tracing::Level;
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

const BUFFERED_LINES: usize = 4096;

/// Lines are written by a thread of their own, and dropped if it falls behind: a stalled terminal or
/// log collector must not stall calls. Dropping the guard writes what is left.
pub(crate) fn start() -> WorkerGuard {
    let (writer, guard) = NonBlockingBuilder::default().buffered_lines_limit(BUFFERED_LINES).finish(stderr());
    let format = tracing_subscriber::fmt().with_writer(writer).with_ansi(stderr().is_terminal()).with_target(false);
    format.finish().with(Targets::new().with_target("preheat", Level::INFO)).init();
    guard
}
