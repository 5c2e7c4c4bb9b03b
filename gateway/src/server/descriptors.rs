//! Shares out the process's file descriptors, so that callers can never take those that calls and starts need.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rustix::process::{Resource, getrlimit};

use crate::{Limits, Shared};

/// For the database, the listeners, and the connections that are being refused.
const RESERVED: u64 = 96;
/// Instances take four each. They get a quarter of the limit, up to this.
const MAX_FOR_INSTANCES: u64 = 8192;

pub(crate) struct Descriptors {
    /// What is left for callers. Each connection counts twice, since its call needs one to an instance.
    for_callers: u64,
    /// Calls that run beside another on one HTTP/2 connection, each of which may need a descriptor too.
    extra_calls: AtomicU64,
}

/// The descriptor of one such call.
pub(super) struct ExtraCall(Arc<Shared>);

impl Descriptors {
    pub(crate) fn of_this_process() -> Self {
        let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let for_callers = limit.saturating_sub(RESERVED + MAX_FOR_INSTANCES.min(limit / 4)).max(2);
        Self { for_callers, extra_calls: 0.into() }
    }

    /// The connections that callers may have open now.
    pub(super) fn max_connections(&self, limits: Limits) -> u64 {
        (self.for_callers.saturating_sub(self.extra_calls.load(Relaxed)) / 2).min(limits.connections.into())
    }
}

impl ExtraCall {
    pub(super) fn take(shared: &Arc<Shared>) -> Option<Self> {
        let Descriptors { for_callers, extra_calls } = &shared.descriptors;
        let free = for_callers.saturating_sub(2 * shared.open_connections.load(Relaxed));
        extra_calls.fetch_update(Relaxed, Relaxed, |taken| (taken < free).then_some(taken + 1)).ok()?;
        Some(Self(shared.clone()))
    }
}

impl Drop for ExtraCall {
    fn drop(&mut self) {
        self.0.descriptors.extra_calls.fetch_sub(1, Relaxed);
    }
}
