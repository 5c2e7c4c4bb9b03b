//! Counts with their nouns, for messages.

use std::fmt::Display;

/// A count and a noun whose plural ends in "s": "1 function", or "3 functions".
pub fn plural(count: impl Display, noun: &str) -> String {
    let count = count.to_string();
    let ending = if count == "1" { "" } else { "s" };
    format!("{count} {noun}{ending}")
}
