//! The fixed keep-alive of most function platforms.

use crate::{Decision, Load, Policy, Reason, Span, Surplus, Time};

/// Starts an instance for each waiting call that has none free or starting, and keeps it for `idle`.
pub(super) struct KeepAlive {
    pub(super) idle: Span,
}

impl Policy for KeepAlive {
    fn decide(&mut self, _: Time, load: &Load<'_>) -> Decision {
        Decision {
            target: load.settings.instances_for(load.running + load.waiting),
            surplus: Surplus::AfterIdle(self.idle),
            reason: if load.waiting > 0 { Reason::Backlog } else { Reason::KeepAlive },
            wake_at: Time::NEVER,
        }
    }
}
