//! The optional access log, with a line of JSON for each call.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;
use preheat_core::CallSource;
use preheat_storage::Call;
use serde::Serialize;
use tracing_appender::non_blocking::{NonBlocking, NonBlockingBuilder, WorkerGuard};

/// Further lines are dropped, because a slow disk must not delay calls.
const BUFFERED_LINES: usize = 50_000;

#[derive(Default)]
pub(crate) struct AccessLog {
    is_on: AtomicBool,
    file: SharedFile,
    /// The thread that writes the lines. It is started when a log is first opened.
    writer: Mutex<Option<(NonBlocking, WorkerGuard)>>,
}

/// What the log says about a request, besides the figures of its call.
#[derive(Serialize)]
pub(crate) struct LoggedRequest {
    pub(crate) host: Option<String>,
    #[serde(flatten)]
    pub(crate) source: CallSource,
}

#[derive(Serialize)]
struct Line<'a> {
    time: String,
    function: &'a str,
    #[serde(flatten)]
    request: &'a LoggedRequest,
    status: u16,
    wait_ms: f64,
    duration_ms: f64,
    cold_start: bool,
    is_demand: bool,
}

impl AccessLog {
    /// Opens the file anew, so that one which has been rotated is let go. With no path, logging stops.
    pub(crate) fn open(&self, path: Option<&Path>) {
        let file = path.and_then(|path| {
            let opened = File::options().append(true).create(true).mode(0o600).open(path);
            opened.inspect_err(|error| tracing::error!("cannot open the access log {}: {error}", path.display())).ok()
        });
        if file.is_some() {
            let start = || NonBlockingBuilder::default().buffered_lines_limit(BUFFERED_LINES).finish(self.file.clone());
            self.writer.lock().get_or_insert_with(start);
        }
        self.is_on.store(file.is_some(), Relaxed);
        *self.file.0.lock() = file;
    }

    pub(crate) fn is_on(&self) -> bool {
        self.is_on.load(Relaxed)
    }

    pub(crate) fn write(&self, request: &LoggedRequest, call: &Call, is_demand: bool) {
        let &Call { ref function, arrived, wait, duration, status, cold_start, .. } = call;
        let [wait_ms, duration_ms] = [wait, duration].map(|time| time.as_micros() as f64 / 1e3);
        let time = arrived.to_string();
        let line = Line { time, function, request, status, wait_ms, duration_ms, cold_start, is_demand };
        if let Ok(line) = serde_json::to_string(&line)
            && let Some((writer, _)) = &mut *self.writer.lock()
        {
            let _ = writer.write_all((line + "\n").as_bytes());
        }
    }

    /// Writes the lines that are buffered, and ends the thread.
    pub(crate) fn finish(&self) {
        self.writer.lock().take();
    }
}

#[derive(Clone, Default)]
struct SharedFile(Arc<Mutex<Option<File>>>);

impl Write for SharedFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().as_mut().map_or(Ok(bytes.len()), |file| file.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
