//! KEDA and OpenFaaS. Both poll for activity to choose between no instance and some, and size the pool separately.
//!
//! Neither says what its user's trigger or alert measures. It is taken to be the calls in flight, averaged over a
//! minute, as a query such as `rate(…[1m])` gives them.

use std::collections::VecDeque;

use super::hpa::{Sampler, Stabiliser, by_average_value};
use super::option::PolicyOption;
use super::platform::{LAG, planned_floor};
use super::spec::PolicyKind;
use crate::{Decision, Duration, Load, Policy, PolicySpec, Reason, ScaleDown, Settings, Slots, Time};

const WINDOW: Duration = Duration::MINUTE;
const SAMPLES_PER_WINDOW: f64 = 4.0;
const DEFAULT_POLL: Duration = Duration::from_secs(30);
const DEFAULT_DELAY: Duration = Duration::from_secs(300);

/// KEDA's `pollingInterval`.
const POLL: PolicyOption = PolicyOption::duration("poll", Some(DEFAULT_POLL), Duration::SECOND, Duration::DAY);
/// KEDA's `cooldownPeriod`.
const COOLDOWN: PolicyOption =
    PolicyOption::duration("cooldown", Some(DEFAULT_DELAY), Duration::ZERO, Duration::FOREVER);
/// The scale-down stabilisation window of KEDA's HPA.
const DELAY: PolicyOption = PolicyOption::duration("delay", Some(DEFAULT_DELAY), Duration::ZERO, Duration::HOUR);
/// How often KEDA looks for calls to a sleeping service, if that is more often than it polls.
const WAKE: PolicyOption = PolicyOption::duration("wake", None, Duration::ZERO, Duration::DAY);
/// OpenFaaS's `zero-duration`. Without it, a function keeps one instance.
const ZERO: PolicyOption = PolicyOption::duration("zero", None, Duration::ZERO, Duration::FOREVER);
const TARGET: PolicyOption = PolicyOption::percent("target", 90, 1, 100);

const KEDA: PolicyKind = PolicyKind {
    options: &[POLL, COOLDOWN, DELAY, WAKE, TARGET],
    measures_utilisation: true,
    ..PolicyKind::new("keda", Polled::keda)
};
const KEDA_FLOOR: PolicyKind =
    PolicyKind { name: "keda+floor", options: &[POLL, COOLDOWN, DELAY, WAKE, TARGET, LAG], needs_scaler: true, ..KEDA };
const OPENFAAS: PolicyKind = PolicyKind {
    options: &[ZERO, TARGET],
    measures_utilisation: true,
    ..PolicyKind::new("openfaas", Polled::openfaas)
};
const OPENFAAS_FLOOR: PolicyKind =
    PolicyKind { name: "openfaas+floor", options: &[ZERO, TARGET, LAG], needs_scaler: true, ..OPENFAAS };

inventory::submit!(KEDA);
inventory::submit!(KEDA_FLOOR);
inventory::submit!(OPENFAAS);
inventory::submit!(OPENFAAS_FLOOR);

/// What a ScaledObject says about time. `None` means KEDA's default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct KedaTiming {
    /// The `pollingInterval`.
    pub poll: Option<Duration>,
    /// The `cooldownPeriod`.
    pub cooldown: Option<Duration>,
    /// The HPA's scale-down stabilisation window.
    pub delay: Option<Duration>,
    /// Whether the user's own trigger pushes, so that a call wakes the service without waiting for a poll.
    pub wakes_at_once: bool,
}

impl KedaTiming {
    /// The time between two polls.
    pub fn poll_interval(self) -> Duration {
        self.poll.unwrap_or(DEFAULT_POLL)
    }
}

impl PolicySpec {
    /// The policy of a service that KEDA scales.
    pub fn keda(KedaTiming { poll, cooldown, delay, wakes_at_once }: KedaTiming) -> Self {
        let options =
            [(POLL, poll), (COOLDOWN, cooldown), (DELAY, delay), (WAKE, wakes_at_once.then(Duration::default))];
        options.into_iter().fold(Self::new(&KEDA_FLOOR), |spec, (option, value)| spec.with_duration(option.key, value))
    }

    /// The policy of an OpenFaaS function, which goes to zero only if it has a `zero_duration`.
    pub fn openfaas(zero_duration: Option<Duration>) -> Self {
        Self::new(&OPENFAAS_FLOOR).with_duration(ZERO.key, zero_duration)
    }
}

struct Polled {
    poll: Duration,
    wake: Duration,
    /// How long after the last activity the pool goes to zero. `None` means never.
    cooldown: Option<Duration>,
    /// Whether a floor applies at once, as on OpenFaaS. KEDA applies it at the HPA's next sync.
    applies_floor_at_once: bool,
    calls_per_instance: f64,
    sampler: Sampler,
    /// The calls in flight in each sync period of the last `WINDOW`, with the time when the period ended.
    samples: VecDeque<(Time, f64)>,
    stabiliser: Stabiliser,
    /// `None` until the first decision, which takes the pool as it finds it.
    replicas: Option<u32>,
    had_calls: bool,
    /// The user's trigger is active until this time.
    triggered_until: Time,
    /// The latest poll that found a trigger active.
    active_at: Time,
    next_poll: Time,
    /// When the platform will notice the call that waits for a sleeping service.
    wakes_at: Option<Time>,
}

impl Polled {
    fn keda(spec: PolicySpec, settings: &Settings, _: Slots) -> Box<dyn Policy> {
        let poll = spec.duration(POLL.key).unwrap_or(DEFAULT_POLL);
        Box::new(Self {
            poll,
            wake: spec.duration(WAKE.key).unwrap_or(poll),
            applies_floor_at_once: false,
            stabiliser: Stabiliser::new(spec.duration(DELAY.key)),
            ..Self::new(spec, settings, spec.duration(COOLDOWN.key))
        })
    }

    fn openfaas(spec: PolicySpec, settings: &Settings, _: Slots) -> Box<dyn Policy> {
        Box::new(Self::new(spec, settings, spec.duration(ZERO.key)))
    }

    fn new(spec: PolicySpec, settings: &Settings, cooldown: Option<Duration>) -> Self {
        Self {
            poll: DEFAULT_POLL,
            wake: Duration::ZERO,
            cooldown,
            applies_floor_at_once: true,
            calls_per_instance: f64::from(settings.nominal_concurrency()) * f64::from(spec.percent(TARGET.key)) / 100.0,
            sampler: Sampler::default(),
            samples: VecDeque::new(),
            stabiliser: Stabiliser::new(Some(Duration::ZERO)),
            replicas: None,
            had_calls: false,
            triggered_until: Time::ZERO,
            active_at: Time::ZERO,
            next_poll: Time::ZERO,
            wakes_at: None,
        }
    }

    /// Returns the count after any change between zero and one.
    fn activate(&mut self, now: Time, replicas: u32, floor: u32) -> u32 {
        let is_active = floor > 0 || now < self.triggered_until;
        if replicas == 0 && (is_active || self.cooldown.is_none()) {
            let next_check = if self.wake == Duration::ZERO { now } else { now.floor(self.wake) + self.wake };
            // The sidecar pushes a floor, so that does not wait for a check.
            if floor == 0 && now < *self.wakes_at.get_or_insert(next_check) {
                return 0;
            }
            (self.wakes_at, self.active_at) = (None, now);
            return 1;
        }
        if now < self.next_poll {
            return replicas;
        }
        self.next_poll = now.floor(self.poll) + self.poll;
        if is_active {
            self.active_at = now;
        }
        if self.cooldown.is_some_and(|cooldown| now > self.active_at + cooldown) { 0 } else { replicas }
    }
}

impl Policy for Polled {
    fn decide(&mut self, now: Time, load: &Load<'_>) -> Decision {
        let (floor, floor_changes) = planned_floor(now, load);
        let has_calls = load.running + load.waiting > 0;
        if std::mem::replace(&mut self.had_calls, has_calls) || has_calls {
            self.triggered_until = now + WINDOW;
        }
        if self.replicas.is_none() {
            self.active_at = now;
        }
        let mut replicas = self.activate(now, self.replicas.unwrap_or(load.ready + load.starting), floor);
        if let Some(sample) = self.sampler.observe(now, load) {
            self.samples.retain(|(ended, _)| now < *ended + WINDOW);
            self.samples.push_back((now, sample.calls_in_flight));
            // A sync that fell due while the service slept is not made up for when it wakes.
            if replicas > 0 && self.replicas != Some(0) {
                let calls = self.samples.iter().map(|(_, calls)| calls).sum::<f64>() / SAMPLES_PER_WINDOW;
                let wanted = by_average_value(calls, self.calls_per_instance, replicas).max(floor);
                replicas = self.stabiliser.apply(now, replicas, wanted).max(1);
            }
        }
        if self.applies_floor_at_once {
            replicas = replicas.max(floor);
        }
        self.replicas = Some(replicas.min(load.settings.max));
        let next_check = match replicas {
            0 => self.wakes_at.unwrap_or(Time::NEVER),
            _ => self.next_poll.max(now + Duration::from_micros(1)).min(self.sampler.next_sync),
        };
        Decision {
            target: replicas,
            surplus: ScaleDown::Immediately,
            reason: if floor > 0 && floor >= replicas { Reason::Plan } else { Reason::Utilisation },
            wake_at: next_check.min(floor_changes),
        }
    }
}
