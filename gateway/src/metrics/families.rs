//! The metrics that every function has, under our names and under those of OpenFaaS.

use std::fmt::{Display, Write};
use std::sync::LazyLock;

use preheat_core::gigabytes;

use super::counts::{BOUNDS, Histogram};
use crate::NAMESPACE;
use crate::function::Snapshot;

pub(super) struct Family {
    pub(super) name: &'static str,
    pub(super) kind: &'static str,
    pub(super) help: &'static str,
    pub(super) write: fn(&Snapshot, &mut Lines<'_>),
}

pub(super) static FAMILIES: &[Family] = &[
    Family {
        name: "preheat_calls_total",
        kind: "counter",
        help: "Calls that have ended, by the status that the caller got",
        write: calls_by_status,
    },
    Family {
        name: "preheat_call_errors_total",
        kind: "counter",
        help: "Calls that the gateway itself refused, failed or cut",
        write: |f, out| f.counts.errors.iter().for_each(|(reason, count)| out.labelled("reason", reason, count)),
    },
    Family {
        name: "preheat_call_duration_seconds",
        kind: "histogram",
        help: "From a call's arrival to its last byte",
        write: |f, out| out.histogram("", &f.counts.durations()),
    },
    Family {
        name: "preheat_call_wait_seconds",
        kind: "histogram",
        help: "From a call's arrival until it got an instance",
        write: |f, out| out.histogram("", &f.counts.waits),
    },
    Family {
        name: "preheat_late_calls_total",
        kind: "counter",
        help: "Calls that waited longer than the function's slo",
        write: |f, out| out.plain(f.counts.late_calls),
    },
    Family {
        name: "preheat_cold_starts_total",
        kind: "counter",
        help: "Instances whose first call arrived before they were ready",
        write: |f, out| out.plain(f.counts.cold_starts),
    },
    Family {
        name: "preheat_starts_total",
        kind: "counter",
        help: "Instances started, ahead of time or not",
        write: |f, out| out.plain(f.counts.starts),
    },
    Family {
        name: "preheat_unused_starts_total",
        kind: "counter",
        help: "Instances that became ready, and were stopped without having had a call",
        write: |f, out| out.plain(f.unused_starts),
    },
    Family { name: "preheat_instances", kind: "gauge", help: "Instances that exist", write: instances_by_state },
    Family {
        name: "preheat_target_instances",
        kind: "gauge",
        help: "Instances that should be starting or ready",
        write: |f, out| out.plain(f.status.target),
    },
    Family {
        name: "preheat_rolled_back",
        kind: "gauge",
        help: "1 while the last good version serves in place of a bad new one",
        write: |f, out| out.plain(u8::from(f.status.rollback.is_some())),
    },
    Family {
        name: "preheat_running_calls",
        kind: "gauge",
        help: "Calls on instances",
        write: |f, out| out.plain(f.status.running),
    },
    Family {
        name: "preheat_waiting_calls",
        kind: "gauge",
        help: "Calls in the queue",
        write: |f, out| out.plain(f.status.waiting),
    },
    Family {
        name: "preheat_plan_in_force",
        kind: "gauge",
        help: "1 while the scaler's plan has not expired",
        write: |f, out| out.plain(u8::from(f.status.planned)),
    },
    Family {
        name: "preheat_starts_failing",
        kind: "gauge",
        help: "1 while the function's starts fail",
        write: |f, out| out.plain(u8::from(f.status.failure.is_some())),
    },
    Family {
        name: "preheat_idle_gb_seconds_total",
        kind: "counter",
        help: "Memory times the time that instances served no call",
        write: |f, out| out.plain(f.usage.idle.as_secs_f64() * gigabytes(f.memory_mb)),
    },
    Family {
        name: "preheat_busy_gb_seconds_total",
        kind: "counter",
        help: "Memory times the time that instances served a call",
        write: |f, out| out.plain(f.usage.busy.as_secs_f64() * gigabytes(f.memory_mb)),
    },
    Family {
        name: "gateway_function_invocation_started",
        kind: "counter",
        help: "Calls that have arrived",
        write: |f, out| out.plain(f.counts.arrived),
    },
    Family {
        name: "gateway_function_invocation_total",
        kind: "counter",
        help: "Calls that have ended",
        write: calls_by_status,
    },
    Family {
        name: "gateway_functions_seconds",
        kind: "histogram",
        help: "From a call's arrival to its last byte",
        write: durations_by_status,
    },
    Family {
        name: "gateway_service_count",
        kind: "gauge",
        help: "Instances that are starting or ready",
        write: |f, out| out.plain(f.status.starting + f.status.ready),
    },
];

fn calls_by_status(function: &Snapshot, out: &mut Lines<'_>) {
    for (status, durations) in &function.counts.durations_by_status {
        out.labelled("code", status, durations.count());
    }
}

fn durations_by_status(function: &Snapshot, out: &mut Lines<'_>) {
    for (status, durations) in &function.counts.durations_by_status {
        out.histogram(&format!(r#",code="{status}""#), durations);
    }
}

fn instances_by_state(Snapshot { status, .. }: &Snapshot, out: &mut Lines<'_>) {
    for (state, count) in [("starting", status.starting), ("ready", status.ready), ("leaving", status.leaving)] {
        out.labelled("state", state, count);
    }
}

static BOUND_LABELS: LazyLock<Vec<String>> = LazyLock::new(|| {
    let bounds = BOUNDS.iter().map(|&millis| (millis as f64 / 1000.0).to_string()).chain(["+Inf".to_owned()]);
    bounds.map(|bound| format!(r#",le="{bound}""#)).collect()
});

/// One function's lines of one family. Names of functions hold nothing that needs escaping.
pub(super) struct Lines<'a> {
    text: &'a mut String,
    family: &'a str,
    function_label: String,
}

impl<'a> Lines<'a> {
    pub(super) fn new(text: &'a mut String, family: &'a str, function: &str) -> Self {
        let function_label = if family.starts_with("gateway_") {
            format!(r#"function_name="{function}.{NAMESPACE}""#)
        } else {
            format!(r#"function="{function}""#)
        };
        Self { text, family, function_label }
    }

    fn plain(&mut self, value: impl Display) {
        self.line("", ["", ""], value);
    }

    fn labelled(&mut self, label: &str, text: impl Display, value: impl Display) {
        self.line("", [&format!(r#",{label}="{text}""#), ""], value);
    }

    fn histogram(&mut self, labels: &str, histogram: &Histogram) {
        let mut so_far = 0;
        for (bound, count) in BOUND_LABELS.iter().zip(histogram.buckets) {
            so_far += count;
            self.line("_bucket", [labels, bound], so_far);
        }
        self.line("_sum", [labels, ""], histogram.sum.as_secs_f64());
        self.line("_count", [labels, ""], so_far);
    }

    fn line(&mut self, suffix: &str, [labels, more]: [&str; 2], value: impl Display) {
        self.text.extend([self.family, suffix, "{", &self.function_label, labels, more, "} "]);
        let _ = writeln!(self.text, "{value}");
    }
}
