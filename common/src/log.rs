//! Sets up logging to standard error.

use std::io::{IsTerminal, stderr};

use tracing::Level;
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

const BUFFERED_LINES: usize = 4096;
/// The environment variable that passes the config's `log_format` to the other programs.
pub const FORMAT_VARIABLE: &str = "PREHEAT_LOG_FORMAT";

/// Starts logging. A separate thread writes the lines, and they are dropped if it falls behind, because a stalled
/// terminal or log collector must not stall calls. Dropping the guard flushes the remaining lines.
pub fn start(is_json: bool) -> WorkerGuard {
    let (writer, guard) = NonBlockingBuilder::default().buffered_lines_limit(BUFFERED_LINES).finish(stderr());
    let lines = tracing_subscriber::fmt::layer().with_writer(writer).with_target(false);
    let lines = if is_json {
        lines.json().flatten_event(true).boxed()
    } else {
        lines.with_ansi(stderr().is_terminal()).boxed()
    };
    tracing_subscriber::registry().with(lines).with(Targets::new().with_target("preheat", Level::INFO)).init();
    guard
}
