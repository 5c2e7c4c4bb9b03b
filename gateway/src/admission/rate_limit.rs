//! Limits how fast calls may come, for a function or for each of its callers.

use std::net::{IpAddr, Ipv6Addr};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration as StdDuration;

use moka::policy::EvictionPolicy;
use moka::sync::Cache;
use preheat_core::{Duration, Time};

use crate::config::RateLimit;

const MAX_RATE_STATES: u64 = 100_000;
const RATE_STATE_LIFE: StdDuration = StdDuration::from_secs(86_400);

/// For each account, when its calls so far will have been paid off.
pub(crate) struct RateLimiter(Cache<Account, Arc<AtomicU64>>);

/// A function or one caller of it, with the limit, so that a debt does not outlast a change of that.
type Account = (Arc<str>, Option<IpAddr>, [Duration; 2]);

impl RateLimiter {
    pub(crate) fn new() -> Self {
        let cache = Cache::builder().max_capacity(MAX_RATE_STATES).time_to_idle(RATE_STATE_LIFE);
        Self(cache.eviction_policy(EvictionPolicy::lru()).build())
    }

    /// The generic cell rate algorithm. The error is how long to wait.
    pub(super) fn admit(
        &self,
        function: &Arc<str>,
        caller: IpAddr,
        limit: RateLimit,
        now: Time,
    ) -> Result<(), Duration> {
        let interval = Duration::from_secs_f64(1.0 / limit.per_second);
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

#[test]
fn a_burst_is_let_through_and_then_the_rate() {
    let (limiter, function) = (RateLimiter::new(), Arc::from("f"));
    let limit = RateLimit { per_second: 10.0, burst: Some(3), per_caller: true };
    let call = |caller: &str, millis| {
        limiter.admit(
            &function,
            caller.parse().unwrap(),
            limit,
            Time::ZERO + Duration::DAY + Duration::from_millis(millis),
        )
    };
    assert_eq!((0..1000).filter(|millis| call("2001:db8::1", *millis).is_ok()).count(), 3 + 9);
    assert_eq!(call("2001:db8::2", 960), Err(Duration::from_millis(40)));
    assert_eq!(call("192.0.2.1", 960), Ok(()));
}
