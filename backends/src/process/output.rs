//! Passes what an instance prints into the gateway's log.

use std::sync::Arc;

use preheat_core::InstanceId;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::net::unix::pipe;

/// Longer lines are logged in pieces.
const LONGEST_LINE: u64 = 16 << 10;

pub(super) async fn log_lines(function: Arc<str>, instance: InstanceId, output: pipe::Receiver) {
    let mut output = BufReader::new(output);
    let mut line = Vec::new();
    while matches!((&mut output).take(LONGEST_LINE).read_until(b'\n', &mut line).await, Ok(1..)) {
        tracing::info!("{function}#{instance} | {}", printable(&line));
        line.clear();
    }
}

/// Control characters are escaped, or a function could rewrite the terminal or forge a line of ours.
fn printable(line: &[u8]) -> String {
    let mut text = String::with_capacity(line.len());
    for character in String::from_utf8_lossy(line.trim_ascii_end()).chars() {
        if character.is_control() && character != '\t' {
            text.extend(character.escape_default());
        } else {
            text.push(character);
        }
    }
    text
}

#[test]
fn control_characters_stay_text() {
    assert_eq!(printable(b"a\x1b[2J\rb\t\xff\r\n"), "a\\u{1b}[2J\\rb\t\u{fffd}");
}
