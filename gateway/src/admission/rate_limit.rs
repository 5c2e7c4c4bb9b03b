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
const RATE_STATE_IDLE_TIMEOUT: StdDuration = StdDuration::from_secs(86_400);

/// Holds each limit's theoretical arrival time: when the calls so far would have ended if spaced at the allowed rate.
pub(crate) struct RateLimiter(Cache<LimitKey, Arc<AtomicU64>>);

/// A function, or one caller of it. The limit is part of the key, so that a changed limit starts with a fresh state.
type LimitKey = (Arc<str>, Option<IpAddr>, [Duration; 2]);

impl RateLimiter {
    pub(crate) fn new() -> Self {
        let cache = Cache::builder().max_capacity(MAX_RATE_STATES).time_to_idle(RATE_STATE_IDLE_TIMEOUT);
        Self(cache.eviction_policy(EvictionPolicy::lru()).build())
    }

    /// Admits or refuses a call by the generic cell rate algorithm (GCRA). The error is how long the caller must wait.
    pub(super) fn admit(
        &self,
        function: &Arc<str>,
        caller: IpAddr,
        limit: RateLimit,
        now: Time,
    ) -> Result<(), Duration> {
        let interval = Duration::from_secs_f64(1.0 / limit.per_second);
        let tolerance = interval * limit.burst.map_or(limit.per_second.ceil() as u64, u64::from);
        let arrival_time = self.0.get_with(
            (function.clone(), limit.per_caller.then(|| caller_network(caller)), [interval, tolerance]),
            Arc::default,
        );
        let with_this_call = |micros: u64| Time::from_micros(micros).max(now) + interval;
        let updated = arrival_time.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |micros| {
            (with_this_call(micros) - now <= tolerance).then(|| with_this_call(micros).as_micros())
        });
        updated.map(drop).map_err(|micros| with_this_call(micros) - now - tolerance)
    }
}

/// Treats an IPv6 /64 as one caller, because whoever has one address in it has all of them.
fn caller_network(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V4(_) => address,
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
    }
}

#[test]
fn a_burst_is_admitted_and_later_calls_are_held_to_the_rate() {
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
