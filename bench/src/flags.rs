//! Parses the values of flags that a replay and its cluster share.

use preheat_core::Duration;

pub(crate) fn at_most_a_day(text: &str) -> Result<Duration, String> {
    Some(text.parse()?).filter(|duration| *duration <= Duration::DAY).ok_or_else(|| "expected at most 1d".to_owned())
}
