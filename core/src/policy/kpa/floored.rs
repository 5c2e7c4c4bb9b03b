//! The KPA with its `min-scale` set by the scaler's plan, as the sidecar does it.

use super::{DELAY, Kpa, TARGET, WINDOW};
use crate::policy::platform::{LAG, planned_floor};
use crate::policy::spec::PolicyKind;
use crate::{Decision, Duration, Load, Policy, PolicySpec, Reason, Time};

const KPA_FLOOR: PolicyKind = PolicyKind {
    options: &[DELAY, TARGET, WINDOW, LAG],
    needs_scaler: true,
    measures_utilisation: true,
    ..PolicyKind::new("kpa+floor", |spec, settings, _| Box::new(KpaWithFloor { kpa: Kpa::new(spec, settings) }))
};

inventory::submit!(KPA_FLOOR);

impl PolicySpec {
    /// The policy of a Knative service with this `scale-down-delay`.
    pub fn knative(delay: Duration) -> Self {
        Self::new(&KPA_FLOOR).with_duration("delay", Some(delay))
    }
}

struct KpaWithFloor {
    kpa: Kpa,
}

impl Policy for KpaWithFloor {
    fn decide(&mut self, now: Time, load: &Load<'_>) -> Decision {
        let (floor, changes) = planned_floor(now, load);
        // In Knative, a revision below its floor is not `Active`, so the window that keeps its last pod restarts.
        if load.ready < floor {
            self.kpa.active_since = None;
        }
        let decision = self.kpa.decide(now, load);
        let (target, reason) =
            if floor > decision.target { (floor, Reason::Plan) } else { (decision.target, decision.reason) };
        Decision { target, reason, wake_at: decision.wake_at.min(changes), ..decision }
    }
}
