//! The hybrid histogram policy (Shahrad et al., "Serverless in the Wild").
//!
//! The policy decides only when a function is loaded. The number of instances follows the keep-alive rule, and
//! pre-warming starts as many as the function needed in its last busy period.

mod idle_times;

use self::idle_times::{IdleTimes, Window};
use super::PolicySpec;
use super::keep_alive::KeepAlive;
use super::option::PolicyOption;
use super::spec::PolicyKind;
use crate::{Decision, Duration, Load, Policy, Reason, ScaleDown, Time};

/// The settings of the hybrid histogram.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct HistogramOptions {
    /// The longest idle time that has a bin.
    range: Duration,
    /// The percentile of idle times at which the function is loaded again.
    head: u32,
    /// The percentile of idle times at which the function is unloaded if no call has come.
    tail: u32,
    /// The percentage by which the window from `head` to `tail` is widened at each end.
    margin: u32,
}

impl HistogramOptions {
    fn of(spec: PolicySpec) -> Self {
        let [head, tail, margin] = ["head", "tail", "margin"].map(|key| spec.percent(key));
        Self { range: spec.duration("range").unwrap_or_default(), head, tail, margin }
    }
}

inventory::submit!(HISTOGRAM);

const HISTOGRAM: PolicyKind = PolicyKind {
    options: &[
        PolicyOption::duration("range", Some(Duration::from_secs(4 * 3600)), Duration::MINUTE, Duration::DAY),
        PolicyOption::percent("head", 5, 0, 50),
        PolicyOption::percent("tail", 99, 50, 100),
        PolicyOption::percent("margin", 10, 0, 100),
    ],
    ..PolicyKind::new("histogram", |spec, _, _| Box::new(Histogram::new(HistogramOptions::of(spec))))
};

struct Histogram {
    idle_times: IdleTimes,
    window: Window,
    /// When the last call ended. `None` if a call is in flight or none has arrived yet.
    idle_since: Option<Time>,
    /// The highest number of instances that were busy at once in the latest busy period.
    peak: u32,
}

impl Histogram {
    fn new(options: HistogramOptions) -> Self {
        let idle_times = IdleTimes::new(options);
        Self { window: idle_times.window(), idle_times, idle_since: None, peak: 0 }
    }
}

impl Policy for Histogram {
    fn decide(&mut self, now: Time, load: &Load<'_>) -> Decision {
        if load.running + load.waiting > 0 {
            if let Some(since) = self.idle_since.take() {
                self.idle_times.record(now - since);
                self.peak = 0;
            }
            self.peak = self.peak.max(load.busy).max(1);
            // A function that is never idle has no histogram, and must not keep every extra instance for hours.
            let is_loaded_anyway = load.ready > 1 && self.window.is_fallback;
            let until = if is_loaded_anyway { self.window.until.min(load.settings.idle) } else { self.window.until };
            return KeepAlive::new(until).decide(now, load);
        }
        if self.idle_since.is_none() && self.peak > 0 {
            (self.idle_since, self.window) = (Some(now), self.idle_times.window());
        }
        // The function must be ready when the window opens. If a start takes longer than that, it stays loaded.
        let Some(since) = self.idle_since.filter(|_| self.window.from > load.start_time) else {
            return KeepAlive::new(self.window.until).decide(now, load);
        };
        let (starts, ends) = (since + (self.window.from - load.start_time), since + self.window.until);
        let (target, wake_at) = match now {
            _ if now < starts => (0, starts),
            _ if now < ends => (self.peak, ends),
            _ => (0, Time::NEVER),
        };
        Decision { target, surplus: ScaleDown::Immediately, reason: Reason::Histogram, wake_at }
    }
}
