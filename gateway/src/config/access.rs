//! Who may call a function, and how often.

use hex::FromHex;
use ring::digest::{SHA256, digest};
use schemars::JsonSchema;
use serde::Deserialize;

/// The SHA-256 of a token. Hashes are compared, so the time that a comparison takes reveals nothing about the token.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct TokenHash([u8; 32]);

impl TokenHash {
    /// Hashes a token.
    pub fn of(token: &[u8]) -> Self {
        Self(digest(&SHA256, token).as_ref().try_into().unwrap_or_default())
    }
}

impl TryFrom<String> for TokenHash {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, &'static str> {
        <[u8; 32]>::from_hex(text.trim()).map(Self).map_err(|_| "expected the 64 hexadecimal digits of a SHA-256")
    }
}

/// A limit on the rate of calls.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table, such as { per_second = 100 }")]
pub struct RateLimit {
    /// The sustained number of calls per second.
    pub per_second: f64,
    /// The number of calls that may arrive at once after a pause. The default is one second's worth.
    pub burst: Option<u32>,
    /// Whether each caller's address has a limit of its own.
    #[serde(default)]
    pub per_caller: bool,
}

impl RateLimit {
    /// Checks that the values are in range. The error says what was expected.
    pub(super) fn check(&self) -> Result<(), &'static str> {
        let holds = (0.0001..=1_000_000.0).contains(&self.per_second) && self.burst != Some(0);
        if holds { Ok(()) } else { Err("expected 0.0001 to 1000000 calls a second, and a burst of at least 1") }
    }
}
