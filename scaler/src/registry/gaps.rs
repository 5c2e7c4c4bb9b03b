//! The services whose demand is unknown while that of the others comes in.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use preheat_core::{Duration, Time};

use super::{MAX_HOLD, ServiceRegistry};

#[derive(Clone, Default)]
pub(crate) struct Gaps {
    /// What Prometheus lacks of each at present, as a sentence.
    pub(crate) causes: BTreeMap<Arc<str>, String>,
    /// When each service's latest gap began, and when it was last known to go on.
    spans: HashMap<Arc<str>, (Time, Time)>,
}

impl Gaps {
    /// Until when a service's floor must not fall for want of a plan. `recovery` is how long a new plan may take.
    pub(super) fn hold_until(&self, service: &str, recovery: Duration) -> Time {
        self.spans.get(service).map_or(Time::ZERO, |&(since, last)| (last + recovery).min(since + MAX_HOLD))
    }
}

impl ServiceRegistry {
    /// How long after demand comes in every service has been decided for.
    pub(super) fn recovery(&self) -> Duration {
        self.slots.length + self.slots.delivery() * 2
    }

    pub(crate) fn set_gap_causes(&self, mut causes: BTreeMap<Arc<str>, String>) {
        let mut state = self.state.lock();
        causes.retain(|name, _| state.services.contains_key(name));
        for (_, cause) in causes.iter().filter(|(name, _)| !state.gaps.causes.contains_key(*name)) {
            tracing::warn!("{cause}; its floor is held");
        }
        state.gaps.causes = causes;
    }

    /// Takes the services that the planner has no demand for at present.
    pub(crate) fn note_gaps<'a>(&self, unwatched: impl Iterator<Item = &'a Arc<str>>, now: Time) {
        let spans = &mut self.state.lock().gaps.spans;
        spans.retain(|_, (_, last)| now < *last + self.recovery());
        unwatched.for_each(|name| spans.entry(name.clone()).or_insert((now, now)).1 = now);
    }

    /// The services that are acted on.
    pub(crate) fn names(&self) -> Vec<Arc<str>> {
        self.state.lock().services.keys().cloned().collect()
    }
}
