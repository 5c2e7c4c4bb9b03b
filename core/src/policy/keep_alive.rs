//! The fixed keep-alive of most function platforms.

use super::PolicySpec;
use super::option::PolicyOption;
use super::spec::PolicyKind;
use crate::{Decision, Duration, Load, Policy, Reason, ScaleDown, Time};

const KEEP_ALIVE: PolicyKind = PolicyKind {
    options: &[PolicyOption::duration("idle", None, Duration::ZERO, Duration::FOREVER)],
    runs_live: true,
    ..PolicyKind::new("keep-alive", |spec, settings, _| {
        Box::new(KeepAlive { idle: spec.duration("idle").unwrap_or(settings.idle) })
    })
};

inventory::submit!(KEEP_ALIVE);

impl PolicySpec {
    /// Keeps each unused instance for the function's `idle`.
    pub const KEEP_ALIVE: Self = Self::new(&KEEP_ALIVE);
}

/// Starts instances for the waiting calls that no free or starting instance can take, and keeps each
/// unused instance for `idle`.
pub(super) struct KeepAlive {
    pub(super) idle: Duration,
}

impl Policy for KeepAlive {
    fn decide(&mut self, _: Time, load: &Load<'_>) -> Decision {
        Decision {
            target: load.settings.instances_for(load.running + load.waiting),
            surplus: ScaleDown::AfterIdle(self.idle),
            reason: if load.waiting > 0 { Reason::Backlog } else { Reason::KeepAlive },
            wake_at: Time::NEVER,
        }
    }
}
