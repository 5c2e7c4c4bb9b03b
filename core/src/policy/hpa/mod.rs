//! Kubernetes' horizontal pod autoscaler, which never goes below one instance.

mod rule;
mod sampler;

pub(super) use self::rule::{Stabiliser, by_average_value, by_utilisation};
pub(super) use self::sampler::{SYNC_PERIOD, Sample, Sampler};
use super::option::PolicyOption;
use super::spec::PolicyKind;
use crate::{Decision, Duration, Load, Policy, Reason, ScaleDown, Time};

inventory::submit!(HPA);

const HPA: PolicyKind = PolicyKind {
    options: &[
        PolicyOption::percent("target", 80, 1, 100),
        PolicyOption::number("calls"),
        // The scale-down stabilisation window. Setting it makes the HPA act as one with a `spec.behavior`.
        PolicyOption::duration("delay", None, Duration::ZERO, Duration::HOUR),
    ],
    measures_utilisation: true,
    ..PolicyKind::new("hpa", |spec, _, _| {
        Box::new(Hpa {
            target_percent: spec.percent("target"),
            target_calls: spec.number("calls"),
            sampler: Sampler::default(),
            stabiliser: Stabiliser::new(spec.duration("delay")),
            replicas: 1,
        })
    })
};

struct Hpa {
    target_percent: u32,
    /// An `AverageValue` target of calls in flight per instance. If it is set, it replaces the utilisation target.
    target_calls: Option<f64>,
    sampler: Sampler,
    stabiliser: Stabiliser,
    replicas: u32,
}

impl Policy for Hpa {
    fn decide(&mut self, now: Time, load: &Load<'_>) -> Decision {
        let min_replicas = load.settings.min.max(1);
        self.replicas = self.replicas.max(min_replicas).min(load.settings.max);
        if let Some(sample) = self.sampler.observe(now, load) {
            let recommended = match self.target_calls {
                Some(target) => by_average_value(sample.calls_in_flight, target, self.replicas),
                None => by_utilisation(sample.pods(self.replicas), self.target_percent),
            };
            self.replicas = self.stabiliser.apply(now, self.replicas, recommended).max(min_replicas);
        }
        let is_idle = self.replicas == min_replicas && self.sampler.is_quiet();
        Decision {
            target: self.replicas,
            surplus: ScaleDown::Immediately,
            reason: Reason::Utilisation,
            wake_at: if is_idle { Time::NEVER } else { self.sampler.next_sync },
        }
    }
}
