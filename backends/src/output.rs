//! Prepares an instance's output for the log.

use std::cmp::Reverse;
use std::pin::pin;
use std::sync::Arc;

use preheat_core::InstanceId;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};

use crate::{Observer, Secret};

/// Longer lines are logged in pieces.
const MAX_LINE: u64 = 16 << 10;
/// A piece may grow to this size to take in the rest of a secret, which has at most 512 KiB.
const MAX_PIECE: usize = 1 << 20;
/// Masking anything shorter would garble ordinary text, which would itself reveal the secret.
const MIN_MASKED: usize = 4;

/// The lines of a function's secrets, longest first.
pub(crate) struct Mask(Vec<String>);

impl Mask {
    pub(crate) fn new<'a>(secrets: impl IntoIterator<Item = &'a Secret>) -> Self {
        let mut lines = Vec::new();
        for secret in secrets {
            lines.extend(secret.expose_text().lines().map(|line| line.trim().to_owned()));
        }
        lines.retain(|line| line.len() >= MIN_MASKED);
        lines.sort_by_key(|line| Reverse(line.len()));
        Self(lines)
    }

    fn ends_inside_secret(&self, piece: &[u8]) -> bool {
        let has_begun = |secret: &String| (1..secret.len()).any(|length| piece.ends_with(&secret.as_bytes()[..length]));
        !piece.ends_with(b"\n") && self.0.iter().any(has_begun)
    }

    /// Masks secrets and escapes control characters, with which a function could rewrite the terminal or forge a line
    /// of the gateway's log.
    fn printable(&self, line: &[u8]) -> String {
        let line = String::from_utf8_lossy(line.trim_ascii_end()).into_owned();
        let line = self.0.iter().fold(line, |line, secret| line.replace(secret, "[secret]"));
        let mut text = String::with_capacity(line.len());
        for character in line.chars() {
            if character.is_control() && character != '\t' {
                text.extend(character.escape_default());
            } else {
                text.push(character);
            }
        }
        text
    }
}

pub(crate) async fn forward(output: impl AsyncRead, mask: Mask, id: InstanceId, observer: Arc<dyn Observer>) {
    let mut output = pin!(BufReader::new(output));
    let mut line = Vec::new();
    while matches!((&mut output).take(MAX_LINE).read_until(b'\n', &mut line).await, Ok(1..)) {
        // A secret that was split between two pieces would be masked in neither.
        if line.len() < MAX_PIECE && mask.ends_inside_secret(&line) {
            continue;
        }
        observer.printed(id, mask.printable(&line));
        line.clear();
    }
    if !line.is_empty() {
        observer.printed(id, mask.printable(&line));
    }
}

#[test]
fn control_characters_are_escaped_and_secrets_are_masked() {
    let mask = Mask::new(&[Secret::new(b"first line\r\nsecond line\r\n"), Secret::new(b"a")]);
    assert_eq!(mask.printable(b"a\x1b[2J\rb\t\xff\r\n"), "a\\u{1b}[2J\\rb\t\u{fffd}");
    assert_eq!(mask.printable(b"a key: second line."), "a key: [secret].");
}

#[test]
fn a_long_line_is_not_split_inside_a_secret() {
    let mask = Mask::new(&[Secret::new(b"hunter2")]);
    assert!(mask.ends_inside_secret(b"the key is hunt"));
    assert!(!mask.ends_inside_secret(b"the key is hunter2") && !mask.ends_inside_secret(b"the hunt\n"));
}
