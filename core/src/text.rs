//! Formats counts and users' text for messages.

use std::fmt::Display;

/// A count and a noun whose plural ends in "s": "1 function", or "3 functions".
pub fn plural(count: impl Display, noun: &str) -> String {
    let count = count.to_string();
    let ending = if count == "1" { "" } else { "s" };
    format!("{count} {noun}{ending}")
}

/// Quotes and escapes the first 80 characters of a user's text. `{:.80?}` would not truncate it, because a string's
/// `Debug` ignores the precision.
pub fn quoted(text: &str) -> String {
    format!("{:?}", format!("{text:.80}"))
}

#[test]
fn quoted_text_is_escaped_and_truncated() {
    assert_eq!(quoted("a\nb"), r#""a\nb""#);
    assert_eq!(quoted(&"é".repeat(1000)), format!("\"{}\"", "é".repeat(80)));
}
