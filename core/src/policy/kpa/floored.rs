//! The KPA with its `min-scale` set by the scaler's plan, as the sidecar does it.

use super::Kpa;
use crate::{Decision, Load, Policy, Reason, Time};

pub(in crate::policy) struct Floored {
    kpa: Kpa,
}

impl Floored {
    pub(in crate::policy) fn new(kpa: Kpa) -> Self {
        Self { kpa }
    }
}

impl Policy for Floored {
    fn decide(&mut self, now: Time, load: &Load<'_>) -> Decision {
        let (step, changes) = load.plan.map_or((None, Time::NEVER), |plan| plan.at(now));
        let floor = step.map_or(0, |step| step.warm);
        // A revision below its floor is not Active, so the window that keeps its last pod begins again.
        if load.ready < floor {
            self.kpa.active_since = None;
        }
        let decision = self.kpa.decide(now, load);
        let (target, reason) =
            if floor > decision.target { (floor, Reason::Plan) } else { (decision.target, decision.reason) };
        Decision { target, reason, wake_at: decision.wake_at.min(changes), ..decision }
    }
}
