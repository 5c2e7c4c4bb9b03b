//! Shares out the process's file descriptors, so that callers can never take those that calls and starts need.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rustix::process::{Resource, getrlimit};

use crate::config::Limits;
use crate::state::State;

/// The descriptors kept for the database, the listeners, and the connections that are being refused.
const RESERVED: u64 = 96;
/// Each instance takes four descriptors. Instances get a quarter of the process's limit, up to this number.
const MAX_FOR_INSTANCES: u64 = 8192;

pub(super) struct Descriptors {
    state: Arc<State>,
    /// The descriptors left for callers. Each connection counts twice, since its call needs a connection to an
    /// instance.
    for_callers: u64,
    /// Calls that run beside another on one HTTP/2 connection, each of which may need a descriptor too.
    extra_calls: AtomicU64,
}

/// The descriptor reserved for an extra call on an HTTP/2 connection.
pub(super) struct ExtraCall(Arc<Descriptors>);

impl Descriptors {
    pub(super) fn of_this_process(state: Arc<State>) -> Self {
        let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let for_callers = limit.saturating_sub(RESERVED + MAX_FOR_INSTANCES.min(limit / 4)).max(2);
        Self { state, for_callers, extra_calls: 0.into() }
    }

    /// Returns how many connections callers may have open now.
    pub(super) fn max_connections(&self, limits: Limits) -> u64 {
        (self.for_callers.saturating_sub(self.extra_calls.load(Relaxed)) / 2).min(limits.connections.into())
    }

    /// Returns `None` if there is no descriptor to spare.
    pub(super) fn take_for_extra_call(self: &Arc<Self>) -> Option<ExtraCall> {
        let free = self.for_callers.saturating_sub(2 * self.state.counters.open_connections.load(Relaxed));
        self.extra_calls.fetch_update(Relaxed, Relaxed, |taken| (taken < free).then_some(taken + 1)).ok()?;
        Some(ExtraCall(self.clone()))
    }
}

impl Drop for ExtraCall {
    fn drop(&mut self) {
        self.0.extra_calls.fetch_sub(1, Relaxed);
    }
}
