//! The fixed keep-alive of most function platforms.

use super::PolicySpec;
use super::option::PolicyOption;
use super::spec::PolicyKind;
use crate::{Decision, Duration, Load, Parking, Policy, Reason, ScaleDown, Time};

const KEEP_ALIVE: PolicyKind = PolicyKind {
    options: &[
        PolicyOption::duration("idle", None, Duration::ZERO, Duration::FOREVER),
        PolicyOption::duration("park", None, Duration::ZERO, Duration::FOREVER),
    ],
    runs_live: true,
    ..PolicyKind::new("keep-alive", |spec, settings, _| {
        // The option `idle` is the time until the stop, where the setting `idle` is the time until parking.
        let (stop_after, park_after) = (spec.duration("idle"), spec.duration("park"));
        let idle = park_after.or(stop_after).unwrap_or(settings.idle);
        Box::new(KeepAlive { idle, parked_idle: stop_after.map(|stop_after| stop_after - idle) })
    })
};

inventory::submit!(KEEP_ALIVE);

impl PolicySpec {
    /// Keeps each unused instance for the function's `idle`.
    pub const KEEP_ALIVE: Self = Self::new(&KEEP_ALIVE);

    /// Whether this is a keep-alive that parks if it may, because it has the option `park` or has no `idle` of its own.
    pub fn is_parking_timer(self) -> bool {
        self.name() == KEEP_ALIVE.name && (self.duration("park").is_some() || self.duration("idle").is_none())
    }

    /// Checks the option `park`, given whether instances may be parked. The error says what was expected.
    pub fn check_parking(self, may_park: bool) -> Result<(), String> {
        match self.is_parking_timer().then(|| self.duration("park")).flatten() {
            Some(_) if !may_park => Err(format!("expected `park` to be turned on for {self}")),
            Some(park) if self.duration("idle").is_some_and(|idle| idle < park) => {
                Err(format!("expected a `park` of at most its `idle`, found {self}"))
            }
            _ => Ok(()),
        }
    }
}

/// Starts instances for the waiting calls that no free or starting instance can take, and keeps each
/// unused instance for `idle`.
pub(super) struct KeepAlive {
    idle: Duration,
    /// How long an instance then stays parked, if not for the function's `parked_idle`.
    parked_idle: Option<Duration>,
}

impl KeepAlive {
    pub(super) fn new(idle: Duration) -> Self {
        Self { idle, parked_idle: None }
    }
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

    fn parking(&mut self, _: Time, load: &Load<'_>) -> Parking {
        Parking::for_at_most(self.parked_idle.unwrap_or(load.settings.parked_idle))
    }
}
