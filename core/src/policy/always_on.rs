//! The two ways in which people avoid cold starts by hand: an instance that never stops, and a schedule.

use super::PolicySpec;
use super::keep_alive::KeepAlive;
use super::spec::PolicyKind;
use crate::{Decision, Load, Policy, Reason, Time};

const ALWAYS_ON: PolicyKind =
    PolicyKind::new("always-on", |_, settings, _| Box::new(AlwaysOn { keep_alive: KeepAlive::new(settings.idle) }));
// The pool applies a function's schedule under any policy, so this one needs only the keep-alive for the other hours.
const SCHEDULE: PolicyKind = PolicyKind::new("schedule", |_, settings, _| Box::new(KeepAlive::new(settings.idle)));

inventory::submit!(ALWAYS_ON);
inventory::submit!(SCHEDULE);

impl PolicySpec {
    /// Keeps one instance at all times, and any further instance for the function's `idle`.
    pub const ALWAYS_ON: Self = Self::new(&ALWAYS_ON);
    /// Keeps the instances of the function's `schedule`, and any other instance for its `idle`.
    pub const SCHEDULE: Self = Self::new(&SCHEDULE);
}

struct AlwaysOn {
    keep_alive: KeepAlive,
}

impl Policy for AlwaysOn {
    fn decide(&mut self, now: Time, load: &Load<'_>) -> Decision {
        let decision = self.keep_alive.decide(now, load);
        if decision.target == 0 { Decision { target: 1, reason: Reason::Min, ..decision } } else { decision }
    }
}
