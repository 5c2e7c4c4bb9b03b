//! Knative's pod autoscaler, with the activator always in the path.

mod floored;
mod rule;
mod window;

use self::rule::{KpaSettings, Rule, TICK};
use self::window::Window;
use super::PolicySpec;
use super::option::PolicyOption;
use super::spec::PolicyKind;
use crate::{Decision, Duration, Load, Policy, Reason, ScaleDown, Settings, Time};

const ONE_CALL: u64 = 1_000_000;

/// Knative's `scale-down-delay`.
const DELAY: PolicyOption = PolicyOption::duration("delay", Some(Duration::ZERO), Duration::ZERO, Duration::FOREVER);
/// Knative's `target-utilization-percentage`.
const TARGET: PolicyOption = PolicyOption::percent("target", 70, 1, 100);
/// Knative's `stable-window`. The panic window is a tenth of it.
const WINDOW: PolicyOption =
    PolicyOption::duration("window", Some(Duration::MINUTE), Duration::from_secs(6), Duration::HOUR);

inventory::submit! {
    PolicyKind {
        options: &[DELAY, TARGET, WINDOW],
        runs_live: true,
        measures_utilisation: true,
        ..PolicyKind::new("kpa", |spec, settings, _| Box::new(Kpa::new(spec, settings)))
    }
}

struct Kpa {
    tuning: KpaSettings,
    rule: Option<Rule>,
    samples: Samples,
    wanted: u32,
    next_tick: Time,
    /// When the revision last got its first ready pod.
    active_since: Option<Time>,
}

/// Records the time-weighted mean of calls in flight, including queued calls, once a second.
#[derive(Default)]
struct Samples {
    stable: Window,
    panic: Window,
    counted_until: Time,
    in_flight: u32,
    has_pods: bool,
    call_micros: u64,
    /// The load that has been reported ahead of time. The activator reports a first call at once, and
    /// subtracts it from its next report.
    reported_early: u64,
}

impl Kpa {
    fn new(spec: PolicySpec, settings: &Settings) -> Self {
        let mut tuning =
            KpaSettings::new(f64::from(settings.nominal_concurrency()) * f64::from(spec.percent("target")) / 100.0);
        tuning.delay = spec.duration("delay").unwrap_or_default();
        tuning.window = spec.duration("window").unwrap_or_default();
        let seconds = tuning.window.as_secs_f64();
        let samples = Samples {
            stable: Window::new(seconds as usize),
            panic: Window::new((seconds / 10.0).round() as usize),
            ..Samples::default()
        };
        Self { tuning, rule: None, samples, wanted: 0, next_tick: Time::ZERO, active_since: None }
    }

    fn tick(&mut self, now: Time, ready: u32) {
        self.next_tick = now.floor(TICK) + TICK;
        let second = now.index(Duration::SECOND);
        if self.samples.stable.is_stale(second) {
            return;
        }
        let rule = self.rule.get_or_insert_with(|| Rule::new(self.tuning, now, ready));
        let wanted = rule.tick(now, ready, self.samples.stable.average(second), self.samples.panic.average(second));
        let recently_activated = self.active_since.is_some_and(|since| now < since + self.tuning.window);
        self.wanted = wanted.max(recently_activated.into());
    }
}

impl Policy for Kpa {
    fn decide(&mut self, now: Time, load: &Load<'_>) -> Decision {
        self.samples.advance(now);
        self.samples.in_flight = load.running + load.waiting;
        self.samples.has_pods = load.ready > 0;
        self.active_since = (load.ready > 0).then(|| self.active_since.unwrap_or(now));

        let woken = self.wanted == 0 && self.samples.in_flight > 0;
        if woken {
            self.samples.record(now, ONE_CALL);
            self.samples.reported_early = ONE_CALL;
        }
        if woken || now >= self.next_tick {
            self.tick(now, load.ready);
        }
        let asleep = self.wanted == 0 && load.ready + load.starting == 0;
        Decision {
            target: self.wanted,
            surplus: ScaleDown::Immediately,
            reason: if self.rule.as_ref().is_some_and(Rule::is_panicking) { Reason::Panic } else { Reason::Stable },
            wake_at: if asleep { Time::NEVER } else { self.next_tick },
        }
    }
}

impl Samples {
    fn advance(&mut self, now: Time) {
        let mut second_ends = self.counted_until.floor(Duration::SECOND) + Duration::SECOND;
        while second_ends <= now {
            self.count_until(second_ends);
            // A live pod reports zeros. With no pod and no call, nothing is recorded at all.
            if !self.has_pods && self.call_micros == 0 {
                break;
            }
            let sample = std::mem::take(&mut self.call_micros).saturating_sub(std::mem::take(&mut self.reported_early));
            self.record(second_ends, sample);
            second_ends = second_ends + Duration::SECOND;
        }
        self.count_until(now);
    }

    fn count_until(&mut self, time: Time) {
        self.call_micros += (time - self.counted_until).as_micros() * u64::from(self.in_flight);
        self.counted_until = time;
    }

    fn record(&mut self, at: Time, sample: u64) {
        self.stable.record(at.index(Duration::SECOND), sample);
        self.panic.record(at.index(Duration::SECOND), sample);
    }
}
