//! Passes on an event stream that must not keep its function awake while it carries only heartbeats.

use axum::BoxError;
use axum::body::Body;
use futures_util::stream;
use http_body_util::BodyExt;
use hyper::body::Bytes;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::response_body::ResponseBody;
use super::sleep::Sleep;
use crate::upload::deadline;

const COMMENT: &[u8] = b":\n";
const DATA_FIELD: &[u8] = b"data: ";

enum Stage {
    Passing(Box<Passing>),
    Asleep(Sleep),
}

struct Passing {
    body: ResponseBody,
    serving: CancellationToken,
    lines: Lines,
    last_message: Instant,
}

/// `serving` is cancelled when the stream's instance is parked or stopped.
pub(super) fn watch(body: ResponseBody, serving: CancellationToken, heartbeat_bytes: u32) -> Body {
    let lines = Lines { max_heartbeat: heartbeat_bytes as usize, ..Lines::default() };
    let first = Stage::Passing(Box::new(Passing { body, serving, lines, last_message: Instant::now() }));
    Body::from_stream(stream::try_unfold(first, next))
}

async fn next(mut stage: Stage) -> Result<Option<(Bytes, Stage)>, BoxError> {
    loop {
        let passing = match &mut stage {
            Stage::Asleep(sleep) => return Ok(sleep.until_heartbeat().await.then_some((COMMENT.into(), stage))),
            Stage::Passing(passing) => &mut **passing,
        };
        let is_quiet = passing.body.record.is_quiet();
        let quiet_at = deadline(passing.last_message, passing.body.record.route.settings.idle);
        tokio::select! {
            biased;
            () = passing.serving.cancelled(), if is_quiet => {
                let sleep = Sleep::begin(&passing.body.record.route.function).filter(|_| passing.lines.length == 0);
                let Some(sleep) = sleep else { return Ok(None) };
                stage = Stage::Asleep(sleep);
            }
            () = sleep_until(quiet_at), if !is_quiet => passing.body.record.go_quiet(),
            frame = passing.body.frame() => {
                let Some(frame) = frame.transpose()? else { return Ok(None) };
                let data = frame.into_data().unwrap_or_default();
                if passing.lines.has_message(&data) {
                    passing.last_message = Instant::now();
                    if is_quiet {
                        passing.body.record.reactivate();
                    }
                }
                return Ok(Some((data, stage)));
            }
        }
    }
}

/// Follows the lines of an event stream, however its bytes are cut.
#[derive(Default)]
struct Lines {
    max_heartbeat: usize,
    /// The length of the current line so far.
    length: usize,
    is_other_field: bool,
    /// Whether the current line has a space after `data:`, which is not part of the data.
    has_space: bool,
}

impl Lines {
    /// Whether these bytes belong to a `data` line that is longer than a heartbeat.
    fn has_message(&mut self, bytes: &[u8]) -> bool {
        let name_length = DATA_FIELD.len() - 1;
        let mut has_message = false;
        for &byte in bytes {
            match self.length {
                _ if byte == b'\n' || byte == b'\r' => {
                    *self = Self { max_heartbeat: self.max_heartbeat, ..Self::default() };
                    continue;
                }
                at if at < name_length => self.is_other_field |= byte != DATA_FIELD[at],
                at if at == name_length => self.has_space = byte == b' ',
                _ => {}
            }
            self.length += 1;
            let data_length = self.length.saturating_sub(name_length + usize::from(self.has_space));
            has_message |= !self.is_other_field && data_length > self.max_heartbeat;
        }
        has_message
    }
}

#[test]
fn only_data_that_is_longer_than_a_heartbeat_is_a_message() {
    for (text, max_heartbeat, expected) in [
        (": data: still here\n\n", 0, false),
        ("event: ping\r\nid: 7\r\ndata: \r\n\r\n", 0, false),
        (":\ndata:1\n\n", 0, true),
        ("data: ping\n\ndata:ping\n\n", 4, false),
        ("data: price\n\n", 4, true),
    ] {
        for piece in [1, 3, 100] {
            let mut lines = Lines { max_heartbeat, ..Lines::default() };
            let messages = text.as_bytes().chunks(piece).filter(|bytes| lines.has_message(bytes)).count();
            assert_eq!(messages > 0, expected, "{text:?}");
        }
    }
}
