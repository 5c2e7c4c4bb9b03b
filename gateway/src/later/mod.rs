//! `/async-function/`: calls that are stored first, and then delivered at least once.

mod accept;
mod attempt;
mod callback;
mod dispatch;
mod encryption;
mod head;
mod retry;

use preheat_core::Span;
use schemars::JsonSchema;
use serde::Deserialize;

pub(crate) use self::accept::{Inbox, accept, store_accepted};
pub use self::callback::CallbackHost;
pub(crate) use self::dispatch::deliver;
pub use self::retry::Retry;

/// How calls are kept for later.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct AsyncRules {
    /// Where replies may be sent.
    #[schemars(with = "Vec<String>")]
    pub callback_hosts: Vec<CallbackHost>,
    /// The largest body of a call, and of a reply that goes to a callback.
    pub body_kb: u32,
    /// Calls that may wait for one function, and dead letters that are kept of it.
    pub backlog: u32,
    /// Calls of one function that are delivered at once.
    pub parallel: u32,
    /// How often a call is tried, and then its callback.
    pub attempts: u32,
    /// The pause after the first failure. Each later one is twice as long.
    pub first_pause: Span,
    /// How long a dead letter is kept.
    pub keep_dead: Span,
}

impl Default for AsyncRules {
    fn default() -> Self {
        Self {
            callback_hosts: Vec::new(),
            body_kb: 1024,
            backlog: 10_000,
            parallel: 16,
            attempts: 10,
            first_pause: Span::SECOND,
            keep_dead: Span::DAY * 14,
        }
    }
}
