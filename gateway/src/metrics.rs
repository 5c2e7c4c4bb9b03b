//! `/metrics`. Calls count through handles made once; levels are read from the pools at each scrape.

use std::sync::Arc;

use metrics::{Counter, Histogram, counter, describe_counter, describe_gauge, describe_histogram, gauge, histogram};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusRecorder};
use parking_lot::Mutex;
use preheat_core::{Span, gigabytes};
use preheat_storage::Call;

use crate::{Functions, Shared};

const BUCKETS: [f64; 14] = [0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 15.0, 60.0, 300.0];

/// One per gateway rather than global, so that several can share a process.
pub(crate) struct Metrics(PrometheusRecorder);

pub(crate) struct FunctionMetrics {
    pub(crate) starts: Counter,
    cold_starts: Counter,
    late_calls: Counter,
    latency: Histogram,
    wait: Histogram,
    calls_by_status: Mutex<Vec<(u16, Counter)>>,
}

impl Metrics {
    pub(crate) fn new() -> anyhow::Result<Self> {
        let metrics = Self(PrometheusBuilder::new().set_buckets(&BUCKETS)?.build_recorder());
        metrics.with(describe);
        Ok(metrics)
    }

    fn with<T>(&self, record: impl FnOnce() -> T) -> T {
        metrics::with_local_recorder(&self.0, record)
    }

    pub(crate) fn for_function(&self, name: &Arc<str>) -> FunctionMetrics {
        let labels = [("function", name.clone())];
        self.with(|| FunctionMetrics {
            starts: counter!("preheat_starts_total", &labels),
            cold_starts: counter!("preheat_cold_starts_total", &labels),
            late_calls: counter!("preheat_late_calls_total", &labels),
            latency: histogram!("preheat_call_duration_seconds", &labels),
            wait: histogram!("preheat_call_wait_seconds", &labels),
            calls_by_status: Mutex::default(),
        })
    }

    pub(crate) fn count_failure(&self, function: &Arc<str>, reason: &'static str) {
        self.with(|| {
            counter!("preheat_call_errors_total", "function" => function.clone(), "reason" => reason).increment(1)
        });
    }

    /// Folds the histograms' samples into their buckets. Without it they would grow between scrapes.
    pub(crate) fn tidy(&self) {
        self.0.handle().run_upkeep();
    }

    pub(crate) fn render(&self, shared: &Shared, functions: &Functions) -> String {
        self.with(|| {
            let now = shared.clock.now();
            for (name, function) in functions {
                let (status, usage) = (function.status(), function.usage(now));
                let labels = [("function", name.clone())];
                for (state, count) in
                    [("starting", status.starting), ("ready", status.ready), ("leaving", status.leaving)]
                {
                    gauge!("preheat_instances", "function" => name.clone(), "state" => state).set(count);
                }
                gauge!("preheat_target_instances", &labels).set(status.target);
                gauge!("preheat_running_calls", &labels).set(status.running);
                gauge!("preheat_waiting_calls", &labels).set(status.waiting);
                gauge!("preheat_plan_in_force", &labels).set(u8::from(status.planned));
                gauge!("preheat_starts_failing", &labels).set(u8::from(status.failure.is_some()));
                let gigabytes = gigabytes(function.settings.memory_mb);
                gauge!("preheat_idle_gb_seconds_total", &labels).set(usage.idle.as_secs_f64() * gigabytes);
                gauge!("preheat_busy_gb_seconds_total", &labels).set(usage.busy.as_secs_f64() * gigabytes);
            }
            let health = shared.recorder.health();
            gauge!("preheat_storage_up").set(u8::from(health.is_writing));
            gauge!("preheat_buffered_demand_records").set(health.buffered_demand as f64);
            counter!("preheat_dropped_slots_total").absolute(health.dropped_slots);
            counter!("preheat_unrecorded_calls_total", "reason" => "rate").absolute(health.sampled_out);
            counter!("preheat_unrecorded_calls_total", "reason" => "buffer").absolute(health.overflowed);
        });
        // The crate's counters are whole numbers, so these two are kept as gauges.
        self.0.handle().render().replace("_gb_seconds_total gauge\n", "_gb_seconds_total counter\n")
    }
}

impl FunctionMetrics {
    pub(crate) fn count(&self, metrics: &Metrics, call: &Call, slo: Span) {
        self.latency.record((call.wait + call.duration).as_secs_f64());
        self.wait.record(call.wait.as_secs_f64());
        if call.cold_start {
            self.cold_starts.increment(1);
        }
        if call.wait > slo {
            self.late_calls.increment(1);
        }
        let mut by_status = self.calls_by_status.lock();
        let index = by_status.iter().position(|(status, _)| *status == call.status).unwrap_or_else(|| {
            let (function, code) = (call.function.clone(), call.status.to_string());
            by_status.push((
                call.status,
                metrics.with(|| counter!("preheat_calls_total", "function" => function, "code" => code)),
            ));
            by_status.len() - 1
        });
        by_status[index].1.increment(1);
    }
}

fn describe() {
    describe_counter!("preheat_calls_total", "Calls that have ended, by the status that the caller got");
    describe_counter!("preheat_call_errors_total", "Calls that the gateway itself answered with an error");
    describe_histogram!("preheat_call_duration_seconds", "From a call's arrival to its last byte");
    describe_histogram!("preheat_call_wait_seconds", "From a call's arrival until it got an instance");
    describe_counter!("preheat_late_calls_total", "Calls that waited longer than the function's slo");
    describe_counter!("preheat_cold_starts_total", "Instances whose first call arrived before they were ready");
    describe_counter!("preheat_starts_total", "Instances started, ahead of time or not");
    describe_gauge!("preheat_instances", "Instances that exist");
    describe_gauge!("preheat_target_instances", "Instances that should be starting or ready");
    describe_gauge!("preheat_running_calls", "Calls on instances");
    describe_gauge!("preheat_waiting_calls", "Calls in the queue");
    describe_gauge!("preheat_plan_in_force", "1 while the scaler's plan has not expired");
    describe_gauge!("preheat_starts_failing", "1 while the function's starts fail");
    describe_gauge!("preheat_idle_gb_seconds_total", "Memory times the time that instances served no call");
    describe_gauge!("preheat_busy_gb_seconds_total", "Memory times the time that instances served a call");
    describe_gauge!("preheat_storage_up", "1 while the database takes writes");
    describe_gauge!("preheat_buffered_demand_records", "Demand records that wait for the database");
    describe_counter!("preheat_dropped_slots_total", "Slots of demand lost because their buffer was full");
    describe_counter!("preheat_unrecorded_calls_total", "Calls that got no row, because of the rate or the buffer");
}
