//! The metrics that every function has, under our names and under those of OpenFaaS.

use std::fmt::Display;

use metrics::{Key, Label};
use metrics_exporter_prometheus::LabelSet;
use metrics_exporter_prometheus::formatting::write_metric_line;

use crate::config::NAMESPACE;
use crate::function::{BOUNDS, Histogram, Snapshot};

pub(super) struct Family {
    pub(super) name: &'static str,
    pub(super) kind: &'static str,
    pub(super) help: &'static str,
    pub(super) write: Write,
}

type Write = fn(&Snapshot, &mut Samples<'_>);

const fn counter(name: &'static str, help: &'static str, write: Write) -> Family {
    Family { name, kind: "counter", help, write }
}

const fn gauge(name: &'static str, help: &'static str, write: Write) -> Family {
    Family { name, kind: "gauge", help, write }
}

const fn histogram(name: &'static str, help: &'static str, write: Write) -> Family {
    Family { name, kind: "histogram", help, write }
}

pub(super) static FAMILIES: &[Family] = &[
    counter("preheat_calls_total", "Calls that have ended, by the status that the caller got", calls_by_status),
    counter("preheat_call_errors_total", "Calls that the gateway itself refused, failed or cut", |f, out| {
        f.counts.errors.iter().for_each(|(reason, count)| out.labelled("reason", reason, count))
    }),
    histogram("preheat_call_duration_seconds", "Time from a call's arrival to its last byte", |f, out| {
        out.histogram(None, &f.counts.durations())
    }),
    histogram("preheat_call_wait_seconds", "Time from a call's arrival until it got an instance", |f, out| {
        out.histogram(None, &f.counts.waits)
    }),
    counter("preheat_late_calls_total", "Calls that waited longer than the function's slo", |f, out| {
        out.plain(f.counts.late_calls)
    }),
    counter("preheat_cold_starts_total", "Instances whose first call arrived before they were ready", |f, out| {
        out.plain(f.counts.cold_starts)
    }),
    counter("preheat_ignored_calls_total", "Requests that matched ignore_user_agents", |f, out| {
        out.plain(f.counts.ignored_calls)
    }),
    counter("preheat_starts_total", "Instances started, ahead of time or not", |f, out| out.plain(f.counts.starts)),
    counter(
        "preheat_unused_starts_total",
        "Instances that became ready, and were stopped without having had a call",
        |f, out| out.plain(f.unused_starts),
    ),
    counter("preheat_resumes_total", "Parked instances that were resumed", |f, out| out.plain(f.counts.resumes)),
    counter("preheat_evictions_total", "Instances parked or stopped to make room under the memory limit", |f, out| {
        f.status.held_of_limit_mb.iter().for_each(|_| out.plain(f.evictions))
    }),
    gauge("preheat_instance_memory_bytes", "The measured memory of one instance", instance_memory),
    gauge("preheat_held_memory_bytes", "The memory that counts against the memory limit", |f, out| {
        f.status.held_of_limit_mb.iter().for_each(|(held_mb, _)| out.plain(held_mb << 20))
    }),
    gauge("preheat_instances", "Instances that exist", instances_by_state),
    gauge("preheat_target_instances", "Instances that should be starting or ready", |f, out| {
        out.plain(f.status.target)
    }),
    gauge("preheat_rolled_back", "1 while the last good version serves in place of a bad new one", |f, out| {
        out.plain(u8::from(f.status.rollback.is_some()))
    }),
    gauge("preheat_running_calls", "Calls that are running on instances", |f, out| out.plain(f.status.running)),
    gauge("preheat_waiting_calls", "Calls in the queue", |f, out| out.plain(f.status.waiting)),
    gauge("preheat_plan_in_force", "1 while the scaler's plan has not expired", |f, out| {
        out.plain(u8::from(f.status.planned))
    }),
    gauge("preheat_starts_failing", "1 while the function's starts fail", |f, out| {
        out.plain(u8::from(f.status.failure.is_some()))
    }),
    counter(
        "preheat_idle_gb_seconds_total",
        "GB-seconds of memory held by instances while idle or parked",
        |f, out| out.plain(f.counts.idle_gb_seconds),
    ),
    counter("preheat_busy_gb_seconds_total", "GB-seconds of memory held by instances while serving calls", |f, out| {
        out.plain(f.counts.busy_gb_seconds)
    }),
    counter("gateway_function_invocation_started", "Calls that have arrived", |f, out| out.plain(f.counts.arrived)),
    counter("gateway_function_invocation_total", "Calls that have ended", calls_by_status),
    histogram("gateway_functions_seconds", "Time from a call's arrival to its last byte", durations_by_status),
    gauge("gateway_service_count", "Instances that are starting or ready", |f, out| {
        out.plain(f.status.instances.warm())
    }),
];

fn calls_by_status(function: &Snapshot, out: &mut Samples<'_>) {
    for (status, durations) in &function.counts.durations_by_status {
        out.labelled("code", status, durations.count());
    }
}

fn durations_by_status(function: &Snapshot, out: &mut Samples<'_>) {
    for (status, durations) in &function.counts.durations_by_status {
        out.histogram(Some(Label::new("code", status.to_string())), durations);
    }
}

fn instance_memory(function: &Snapshot, out: &mut Samples<'_>) {
    let measured = function.status.measured;
    for (state, megabytes) in [("running", measured.memory_mb), ("parked", measured.known_parked_mb())] {
        megabytes.into_iter().for_each(|megabytes| out.labelled("state", state, u64::from(megabytes) << 20));
    }
}

fn instances_by_state(function: &Snapshot, out: &mut Samples<'_>) {
    for (state, count) in function.status.instances.by_name() {
        out.labelled("state", state, count);
    }
}

/// Writes one function's samples of one metric.
pub(super) struct Samples<'a> {
    text: &'a mut String,
    name: &'static str,
    function: Label,
}

impl<'a> Samples<'a> {
    pub(super) fn new(text: &'a mut String, name: &'static str, function: &str) -> Self {
        let function = if name.starts_with("gateway_") {
            Label::new("function_name", format!("{function}.{NAMESPACE}"))
        } else {
            Label::new("function", function.to_owned())
        };
        Self { text, name, function }
    }

    fn plain(&mut self, value: impl Display) {
        write_metric_line(self.text, self.name, None, &self.labels(None), None::<(_, u8)>, value, None);
    }

    fn labelled(&mut self, key: &'static str, label: impl Display, value: impl Display) {
        write_metric_line(self.text, self.name, None, &self.labels(None), Some((key, label)), value, None);
    }

    fn histogram(&mut self, label: Option<Label>, histogram: &Histogram) {
        let (labels, mut count) = (self.labels(label), 0);
        let bounds = BOUNDS.iter().map(|&millis| (millis as f64 / 1000.0).to_string()).chain(["+Inf".to_owned()]);
        for (bound, in_bucket) in bounds.zip(histogram.buckets) {
            count += in_bucket;
            write_metric_line(self.text, self.name, Some("bucket"), &labels, Some(("le", bound)), count, None);
        }
        for (suffix, value) in [("sum", histogram.sum.as_secs_f64()), ("count", count as f64)] {
            write_metric_line(self.text, self.name, Some(suffix), &labels, None::<(_, u8)>, value, None);
        }
    }

    fn labels(&self, extra: Option<Label>) -> LabelSet {
        let labels = Vec::from_iter([self.function.clone()].into_iter().chain(extra));
        LabelSet::from_key_and_global(&Key::from_parts(self.name, labels), &Default::default())
    }
}
