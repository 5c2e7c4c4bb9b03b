//! The policies that model another platform's autoscaler, with and without the floor that the sidecar sets.

use super::option::PolicyOption;
use crate::{Duration, Load, PolicySpec, Time};

/// The scrape interval, which is how late the scaler sees the demand. Exactly the policies with a floor have it.
pub(super) const LAG: PolicyOption =
    PolicyOption::duration("lag", Some(Duration::from_secs(30)), Duration::ZERO, Duration::from_secs(300));
/// The cooldown that a KEDA user is advised to set once a service is pre-warmed.
const ADVISED_COOLDOWN: Duration = Duration::MINUTE;

/// The timing of another platform, on which the scaler sets a floor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PlatformTiming {
    /// How long the platform keeps an unused instance by itself.
    pub keep_alive: Duration,
    /// How long a call can take to show in the platform's metrics.
    pub lag: Duration,
}

impl PolicySpec {
    /// The name of the platform whose autoscaler this policy models, if the scaler can run beside it.
    pub fn platform(self) -> Option<&'static str> {
        match self.name().trim_end_matches("+floor") {
            "kpa" => Some("Knative"),
            "keda" => Some("KEDA"),
            "openfaas" => Some("OpenFaaS"),
            _ => None,
        }
    }

    /// Sets how late the scaler sees the demand.
    pub fn with_lag(self, lag: Duration) -> Self {
        self.with_duration(LAG.key, Some(lag))
    }

    /// Sets the target utilisation and the stable window of the platform's autoscaler. `None` leaves one unchanged.
    pub fn tuned(self, percent: Option<f64>, window: Option<Duration>) -> Self {
        percent.map_or(self, |percent| self.with("target", percent.round())).with_duration("window", window)
    }

    /// The same policy without the delays that pre-warming lets a user remove.
    pub fn without_delay(self) -> Self {
        let cooldown = self.optional_duration("cooldown").map(|cooldown| cooldown.min(ADVISED_COOLDOWN));
        self.with("delay", 0.0).with_duration("cooldown", cooldown)
    }

    /// Returns the other platform's timing, or `None` if this policy does not set a floor on another platform.
    pub fn platform_timing(self) -> Option<PlatformTiming> {
        let lag = self.optional_duration(LAG.key)?;
        let window = self.optional_duration("window").unwrap_or(Duration::MINUTE);
        let delay = ["delay", "cooldown"].into_iter().filter_map(|key| self.optional_duration(key)).max();
        Some(PlatformTiming { keep_alive: window + delay.unwrap_or_default(), lag })
    }
}

/// Returns the floor that the plan sets now, and when that changes.
pub(super) fn planned_floor(now: Time, load: &Load<'_>) -> (u32, Time) {
    let (step, changes) = load.plan.map_or((None, Time::NEVER), |plan| plan.at(now));
    (step.map_or(0, |step| step.warm), changes)
}
