//! The KPA with its `min-scale` set by the scaler's plan, as the sidecar does it.

use super::{DELAY, Kpa, TARGET, WINDOW};
use crate::policy::option::PolicyOption;
use crate::policy::spec::PolicyKind;
use crate::{Decision, Duration, Load, Policy, PolicySpec, Reason, Time};

/// The scrape interval, which is how late the scaler sees the demand.
const LAG: PolicyOption =
    PolicyOption::duration("lag", Some(Duration::from_secs(30)), Duration::ZERO, Duration::from_secs(300));

const KPA_FLOOR: PolicyKind = PolicyKind {
    options: &[DELAY, TARGET, WINDOW, LAG],
    needs_scaler: true,
    measures_utilisation: true,
    ..PolicyKind::new("kpa+floor", |spec, settings, _| Box::new(KpaWithFloor { kpa: Kpa::new(spec, settings) }))
};

inventory::submit!(KPA_FLOOR);

/// The timing of another platform, on which the scaler sets a floor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PlatformTiming {
    /// How long the platform keeps an unused instance by itself.
    pub keep_alive: Duration,
    /// How long a call can take to show in the platform's metrics.
    pub lag: Duration,
}

impl PolicySpec {
    /// The policy of a service on another platform, which keeps an unused instance for a minute plus `delay`.
    pub fn floor(delay: Duration, lag: Duration) -> Self {
        Self::new(&KPA_FLOOR).with("delay", delay.as_micros() as f64).with("lag", lag.as_micros() as f64)
    }

    /// Sets the target utilisation and the stable window of that platform's autoscaler. `None` leaves one unchanged.
    pub fn tuned(self, percent: Option<f64>, window: Option<Duration>) -> Self {
        let spec = percent.map_or(self, |percent| self.with("target", percent.round()));
        window.map_or(spec, |window| spec.with("window", window.as_micros() as f64))
    }

    /// The same policy without its scale-down delay.
    pub fn without_delay(self) -> Self {
        self.with("delay", 0.0)
    }

    /// Returns the other platform's timing, or `None` if this policy does not set a floor on another platform.
    pub fn platform_timing(self) -> Option<PlatformTiming> {
        if self.name() != KPA_FLOOR.name {
            return None;
        }
        let keep_alive = self.duration("window")? + self.duration("delay")?;
        Some(PlatformTiming { keep_alive, lag: self.duration("lag")? })
    }
}

struct KpaWithFloor {
    kpa: Kpa,
}

impl Policy for KpaWithFloor {
    fn decide(&mut self, now: Time, load: &Load<'_>) -> Decision {
        let (step, changes) = load.plan.map_or((None, Time::NEVER), |plan| plan.at(now));
        let floor = step.map_or(0, |step| step.warm);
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
