//! Parses the values of flags that the replay and the placement simulator share.

use std::str::FromStr;

use preheat_core::Duration;

pub(crate) fn at_most_a_day(text: &str) -> Result<Duration, String> {
    Some(text.parse()?).filter(|duration| *duration <= Duration::DAY).ok_or_else(|| "expected at most 1d".to_owned())
}

/// Parses a policy, and keeps its text as its name.
pub(crate) fn named_policy<P: FromStr<Err = String>>(text: &str) -> Result<(String, P), String> {
    Ok((text.to_owned(), text.parse()?))
}
