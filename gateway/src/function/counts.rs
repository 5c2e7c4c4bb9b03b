//! The counters of a function's calls. They are kept under the lock that a call takes anyway.

use preheat_core::Duration;
use preheat_storage::Call;

/// The upper bounds of the buckets in milliseconds. They include Prometheus's default bounds, which OpenFaaS uses.
pub(crate) const BOUNDS: [u64; 15] =
    [1, 5, 10, 25, 50, 100, 250, 500, 1000, 2500, 5000, 10_000, 15_000, 60_000, 300_000];

#[derive(Clone, Default)]
pub(crate) struct Counts {
    pub(crate) arrived: u64,
    pub(crate) ignored_calls: u64,
    pub(crate) starts: u64,
    pub(crate) resumes: u64,
    pub(crate) cold_starts: u64,
    pub(crate) late_calls: u64,
    pub(crate) idle_gb_seconds: f64,
    pub(crate) busy_gb_seconds: f64,
    pub(crate) waits: Histogram,
    pub(crate) durations_by_status: Vec<(u16, Histogram)>,
    pub(crate) errors: Vec<(&'static str, u64)>,
}

#[derive(Clone, Default)]
pub(crate) struct Histogram {
    pub(crate) sum: Duration,
    /// The counts are not cumulative. The last bucket has no upper bound.
    pub(crate) buckets: [u64; BOUNDS.len() + 1],
}

impl Counts {
    pub(crate) fn count(&mut self, call: &Call, slo: Duration) {
        self.cold_starts += u64::from(call.cold_start);
        self.late_calls += u64::from(call.wait > slo);
        self.waits.record(call.wait);
        entry(&mut self.durations_by_status, call.status).record(call.wait + call.duration);
    }

    pub(crate) fn count_error(&mut self, name: &'static str) {
        *entry(&mut self.errors, name) += 1;
    }

    pub(crate) fn ended(&self) -> u64 {
        self.waits.count()
    }

    pub(crate) fn durations(&self) -> Histogram {
        self.durations_by_status.iter().fold(Histogram::default(), |all, (_, one)| Histogram {
            sum: all.sum + one.sum,
            buckets: std::array::from_fn(|index| all.buckets[index] + one.buckets[index]),
        })
    }
}

impl Histogram {
    fn record(&mut self, duration: Duration) {
        self.sum += duration;
        self.buckets[BOUNDS.iter().take_while(|&&bound| duration > Duration::from_millis(bound)).count()] += 1;
    }

    pub(crate) fn count(&self) -> u64 {
        self.buckets.iter().sum()
    }
}

fn entry<K: PartialEq + Copy, V: Default>(entries: &mut Vec<(K, V)>, key: K) -> &mut V {
    let index = entries.iter().position(|(known, _)| *known == key).unwrap_or_else(|| {
        entries.reserve_exact(1);
        entries.push((key, V::default()));
        entries.len() - 1
    });
    &mut entries[index].1
}
