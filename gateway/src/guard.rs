//! Who may call a function, and how often. A call that is turned away here is not demand.

use std::net::{IpAddr, Ipv6Addr};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use moka::policy::EvictionPolicy;
use moka::sync::Cache;
use preheat_core::{Span, Time};
use ring::digest::{SHA256, digest};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::failure::Failure;
use crate::message::Headers;
use crate::routes::Route;

/// For a function that has a use of its own for `Authorization`.
const TOKEN_HEADER: &str = "x-preheat-token";
const MOST_RATE_STATES: u64 = 100_000;
const RATE_STATE_LIFE: Duration = Duration::from_secs(86_400);

/// The SHA-256 of a token. Comparing hashes tells nothing of the token, however long it takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct TokenHash([u8; 32]);

impl TokenHash {
    /// Hashes a token.
    pub fn of(token: &[u8]) -> Self {
        Self(digest(&SHA256, token).as_ref().try_into().unwrap_or_default())
    }

    /// The header that held the token is the gateway's, and is taken out.
    fn take_from(self, headers: &mut Headers) -> bool {
        let bearer = || {
            let (scheme, token) = headers.get("authorization")?.split_at_checked("bearer ".len())?;
            scheme.eq_ignore_ascii_case(b"bearer ").then(|| token.trim_ascii())
        };
        let own = headers.get(TOKEN_HEADER);
        let is_right = own.or_else(bearer).is_some_and(|token| Self::of(token) == self);
        headers.remove(if own.is_some() { TOKEN_HEADER } else { "authorization" });
        is_right
    }
}

impl TryFrom<String> for TokenHash {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, &'static str> {
        let digits: Option<Vec<u32>> = text.trim().chars().map(|digit| digit.to_digit(16)).collect();
        let digits =
            digits.filter(|digits| digits.len() == 64).ok_or("expected the 64 hexadecimal digits of a SHA-256")?;
        Ok(Self(std::array::from_fn(|index| (digits[2 * index] * 16 + digits[2 * index + 1]) as u8)))
    }
}

/// How fast calls may come.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table, such as { per_second = 100 }")]
pub struct RateLimit {
    /// In the long run.
    pub per_second: f64,
    /// At once, after a pause. By default a second's worth.
    pub burst: Option<u32>,
    /// Whether each caller's address has a limit of its own.
    #[serde(default)]
    pub per_caller: bool,
}

impl RateLimit {
    /// What was expected, if it cannot be used.
    pub fn check(&self) -> Result<(), &'static str> {
        let holds = (0.0001..=1_000_000.0).contains(&self.per_second) && self.burst != Some(0);
        if holds { Ok(()) } else { Err("expected 0.0001 to 1000000 calls a second, and a burst of at least 1") }
    }
}

/// For each account, when its calls so far will have been paid off.
pub(crate) struct RateLimiter(Cache<Account, Arc<AtomicU64>>);

/// A function or one caller of it, with the limit, so that a debt does not outlast a change of that.
type Account = (Arc<str>, Option<IpAddr>, [Span; 2]);

impl RateLimiter {
    pub(crate) fn new() -> Self {
        let cache = Cache::builder().max_capacity(MOST_RATE_STATES).time_to_idle(RATE_STATE_LIFE);
        Self(cache.eviction_policy(EvictionPolicy::lru()).build())
    }

    /// The generic cell rate algorithm. The error is how long to wait.
    fn admit(&self, function: &Arc<str>, caller: IpAddr, limit: RateLimit, now: Time) -> Result<(), Span> {
        let interval = Span::from_secs_f64(1.0 / limit.per_second);
        let credit = interval * limit.burst.map_or(limit.per_second.ceil() as u64, u64::from);
        let paid_off = self.0.get_with(
            (function.clone(), limit.per_caller.then(|| subscriber(caller)), [interval, credit]),
            Arc::default,
        );
        let with_this_call = |micros: u64| Time::from_micros(micros).max(now) + interval;
        let updated = paid_off.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |micros| {
            (with_this_call(micros) - now <= credit).then(|| with_this_call(micros).as_micros())
        });
        updated.map(drop).map_err(|micros| with_this_call(micros) - now - credit)
    }
}

/// Whoever has one IPv6 address has a whole /64 of them.
fn subscriber(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V4(_) => address,
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
    }
}

pub(crate) fn check_token(route: &Route, headers: &mut Headers) -> Result<(), Failure> {
    if route.front.token.is_none_or(|token| token.take_from(headers)) { Ok(()) } else { Err(Failure::Unauthorized) }
}

pub(crate) fn check_rate(route: &Route, caller: IpAddr) -> Result<(), Failure> {
    let Some(limit) = route.front.rate_limit else { return Ok(()) };
    let shared = &route.function.shared;
    shared.rate_limiter.admit(&route.name, caller, limit, shared.clock.now()).map_err(Failure::RateLimited)
}

#[test]
fn a_burst_is_let_through_and_then_the_rate() {
    let (limiter, function) = (RateLimiter::new(), Arc::from("f"));
    let limit = RateLimit { per_second: 10.0, burst: Some(3), per_caller: true };
    let call = |caller: &str, millis| {
        limiter.admit(&function, caller.parse().unwrap(), limit, Time::ZERO + Span::DAY + Span::from_millis(millis))
    };
    assert_eq!((0..1000).filter(|millis| call("2001:db8::1", *millis).is_ok()).count(), 3 + 9);
    assert_eq!(call("2001:db8::2", 960), Err(Span::from_millis(40)));
    assert_eq!(call("192.0.2.1", 960), Ok(()));
}
