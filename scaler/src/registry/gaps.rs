//! Tracks the services whose demand is unknown while the demand of the others still comes in.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use preheat_core::{Duration, Time};

use super::{MAX_HOLD, ServiceRegistry};

#[derive(Clone, Default)]
pub(crate) struct Gaps {
    /// For each service that has a gap now, a sentence that says what Prometheus lacks.
    pub(crate) causes: BTreeMap<Arc<str>, String>,
    /// When each service's latest gap began, and when the gap was last seen.
    periods: HashMap<Arc<str>, (Time, Time)>,
}

impl Gaps {
    /// Returns the time until which a missing plan must not lower a service's floor. `recovery` is how long a new plan
    /// may take.
    pub(super) fn hold_until(&self, service: &str, recovery: Duration) -> Time {
        self.periods.get(service).map_or(Time::ZERO, |&(since, last)| (last + recovery).min(since + MAX_HOLD))
    }
}

impl ServiceRegistry {
    /// The time from when demand comes in until every service has a decision.
    pub(super) fn recovery(&self) -> Duration {
        self.slots.length + self.slots.delivery() * 2
    }

    pub(crate) fn set_gap_causes(&self, mut causes: BTreeMap<Arc<str>, String>) {
        let mut state = self.state.lock();
        causes.retain(|name, _| state.services.contains_key(name));
        for (_, cause) in causes.iter().filter(|(name, _)| !state.gaps.causes.contains_key(*name)) {
            tracing::warn!("{cause}; the service's floor is held");
        }
        state.gaps.causes = causes;
    }

    /// Records that the planner has no demand for these services at present.
    pub(crate) fn record_gaps<'a>(&self, with_gaps: impl Iterator<Item = &'a Arc<str>>, now: Time) {
        let periods = &mut self.state.lock().gaps.periods;
        periods.retain(|_, (_, last)| now < *last + self.recovery());
        with_gaps.for_each(|name| periods.entry(name.clone()).or_insert((now, now)).1 = now);
    }

    /// Returns the names of the managed services.
    pub(crate) fn names(&self) -> Vec<Arc<str>> {
        self.state.lock().services.keys().cloned().collect()
    }
}
