//! Which failures of a stored call are tried again, how often, and after how long.

use hyper::StatusCode;
use preheat_core::Span;

use super::AsyncRules;

const LONGEST_PAUSE: Span = Span::from_secs(300);

/// One function's own rules. What is `None` follows [`AsyncRules`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Retry {
    /// How often a call is tried.
    pub attempts: Option<u32>,
    /// The statuses that are tried again.
    pub statuses: Option<Vec<u16>>,
    /// The pause after the first failure. Each later one is twice as long.
    pub first_pause: Option<Span>,
    /// Where that doubling ends.
    pub longest_pause: Option<Span>,
}

impl Retry {
    pub(super) fn repeats(&self, status: StatusCode) -> bool {
        self.statuses.as_deref().unwrap_or(&[408, 429, 500, 502, 503, 504]).contains(&status.as_u16())
    }

    /// The pause after this many failed attempts, or `None` if that was the last. It is up to a quarter longer by
    /// chance, so that calls that failed together do not come back together.
    pub(super) fn pause(&self, attempts: u32, rules: &AsyncRules) -> Option<Span> {
        let first = self.first_pause.unwrap_or(rules.first_pause);
        let pause = (first * (1 << (attempts - 1).min(32))).min(self.longest_pause.unwrap_or(LONGEST_PAUSE.max(first)));
        let pause = (pause + pause / 100 * rand::random_range(0..25)).min(self.longest_pause.unwrap_or(Span::FOREVER));
        (attempts < self.attempts.unwrap_or(rules.attempts)).then_some(pause)
    }
}
