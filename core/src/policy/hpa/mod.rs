//! Kubernetes' horizontal pod autoscaler, which never goes below one instance.

mod rule;
mod sampler;

pub(super) use self::rule::{Stabiliser, by_utilisation};
pub(super) use self::sampler::{SYNC_PERIOD, Sample, Sampler};
use crate::{Decision, Load, Policy, Reason, Span, Surplus, Time};

/// The settings of an HPA that can be changed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct HpaOptions {
    /// The target utilisation.
    pub(super) percent: u32,
    /// In its place, an `AverageValue` of calls in flight for each instance.
    pub(super) calls: Option<f64>,
    /// The scale-down stabilisation window. Setting it takes the path of `spec.behavior`.
    pub(super) delay: Option<Span>,
}

impl HpaOptions {
    pub(super) const DEFAULT: Self = Self { percent: 80, calls: None, delay: None };
}

pub(super) struct Hpa {
    options: HpaOptions,
    sampler: Sampler,
    stabiliser: Stabiliser,
    replicas: u32,
}

impl Hpa {
    pub(super) fn new(options: HpaOptions) -> Self {
        Self { options, sampler: Sampler::default(), stabiliser: Stabiliser::new(options.delay), replicas: 1 }
    }
}

impl Policy for Hpa {
    fn decide(&mut self, now: Time, load: &Load<'_>) -> Decision {
        let least = load.settings.min.max(1);
        self.replicas = self.replicas.max(least).min(load.settings.max);
        if let Some(sample) = self.sampler.observe(now, load) {
            let recommended = match self.options.calls {
                Some(target) => rule::by_average_value(sample.calls_in_flight, target, self.replicas),
                None => by_utilisation(sample.pods(self.replicas), self.options.percent),
            };
            self.replicas = self.stabiliser.apply(now, self.replicas, recommended).max(least);
        }
        let is_at_rest = self.replicas == least && self.sampler.is_quiet();
        Decision {
            target: self.replicas,
            surplus: Surplus::AtOnce,
            reason: Reason::Utilisation,
            wake_at: if is_at_rest { Time::NEVER } else { self.sampler.next_sync },
        }
    }
}
