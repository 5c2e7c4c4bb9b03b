//! Turns counters into demand. PromQL's `increase()` is not used, because it misses the first calls of each new pod,
//! which may be the only calls that the pod gets.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::hash::BuildHasher;
use std::sync::Arc;

use preheat_core::{Duration, Time};
use preheat_traces::prometheus::{Counter, Labels, Series, Target, Targets, by_process};

/// A series that comes back after longer than this is treated as a new one.
const SERIES_RETENTION: Duration = Duration::from_secs(6 * 3600);
/// The longest Kubernetes name, including its namespace.
const MAX_NAME_LENGTH: usize = 317;
/// If the first value of a new or restarted series implies more calls a second than this, and several times its
/// service's recent rate, then the series belongs to an old process. Either the process is seen for the first time, or
/// the value comes from a Prometheus replica that is far behind.
const MAX_FIRST_RATE: f64 = 100.0;
const MAX_FIRST_GROWTH: f64 = 4.0;

/// Why a service's calls cannot be counted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Gap {
    NoNumber,
    ScrapeFails,
    NotScraped,
    Backlog,
}

impl Gap {
    pub(super) fn describe(self, service: &str) -> String {
        match self {
            Self::NoNumber => format!("Prometheus gives no number for the calls of {service}"),
            Self::ScrapeFails => {
                format!("Prometheus has not scraped the counters of {service}, because its targets are down")
            }
            Self::NotScraped => {
                format!("Prometheus has not scraped the counters of {service}, though it has ready pods")
            }
            Self::Backlog => format!("the counters of {service} hold calls from a time when they were not scraped"),
        }
    }
}

/// The counters of one query, and their last values.
#[derive(Default)]
pub(super) struct Counters {
    /// The longest time until a call shows in Prometheus.
    lag: Duration,
    /// The series, keyed by a hash of their labels because the labels are long.
    series: HashMap<u64, TrackedSeries>,
    /// Each service's latest rate of increase per second, and when it was measured.
    rates: HashMap<Arc<str>, (f64, Time)>,
    /// For each job whose targets are all down, the time since which that has been so.
    failing_jobs: HashMap<String, Time>,
    /// The services whose counters could not be read in the last step.
    interrupted: HashSet<Arc<str>>,
}

struct TrackedSeries {
    service: Arc<str>,
    target: Option<Target>,
    counter: Counter,
    /// When the series last had a numeric value.
    seen: Time,
}

/// How much the counters rose in one step of a range.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Increase {
    /// The increase for every service that had a numeric value, even if the increase is zero.
    pub(super) by_service: HashMap<Arc<str>, f64>,
    pub(super) gaps: BTreeMap<Arc<str>, Gap>,
    /// Whether any job that has had these counters has a target that is up.
    pub(super) is_any_job_up: bool,
}

impl Counters {
    pub(super) fn new(lag: Duration) -> Self {
        Self { lag, ..Self::default() }
    }

    /// Returns one [`Increase`] for each step. `ends` holds the times at which the steps end.
    pub(super) fn increases(
        &mut self,
        mut found: Vec<Series>,
        targets: &Targets,
        ends: &[Time],
        step: Duration,
    ) -> Vec<Increase> {
        // A PromQL function over a range drops the metric name, and a series must have the same key either way.
        found.iter_mut().for_each(|series| drop(series.metric.remove("__name__")));
        let found = by_process(found);
        let mut readings = HashMap::<Time, Vec<_>>::new();
        for series in &found {
            let (key, labels) = (self.series.hasher().hash_one(&series.metric), &series.metric);
            series.readings().for_each(|(at, value)| readings.entry(at).or_default().push((key, labels, value)));
        }
        let increase = |at: &Time| self.step(readings.remove(at).unwrap_or_default(), targets, *at, step);
        let increases = ends.iter().map(increase).collect();
        if let Some(&now) = ends.last() {
            self.series.retain(|_, series| now - series.seen < SERIES_RETENTION);
            self.rates.retain(|_, (_, at)| now - *at < SERIES_RETENTION);
        }
        increases
    }

    fn step(
        &mut self,
        readings: Vec<(u64, &Labels, Option<f64>)>,
        targets: &Targets,
        at: Time,
        step: Duration,
    ) -> Increase {
        let (mut increase, skew) = (Increase::default(), self.lag * 2);
        let (mut scraped, is_any_down) = (HashSet::new(), targets.down(at).next().is_some());
        for (key, labels, value) in readings {
            let is_new = !self.series.contains_key(&key);
            if is_new && let Some(service) = service(labels) {
                let new = TrackedSeries {
                    service,
                    target: Targets::from_labels(labels),
                    counter: Counter::new(skew),
                    seen: at,
                };
                self.series.insert(key, new);
            }
            let Some(series) = self.series.get_mut(&key) else { continue };
            let Some(value) = value.filter(|value| *value >= 0.0) else {
                increase.gaps.insert(series.service.clone(), Gap::NoNumber);
                if is_new {
                    self.series.remove(&key);
                }
                continue;
            };
            let is_new_or_reset = is_new || value < series.counter.highest();
            let gained = series.counter.increase(at, value);
            let was_away = at - std::mem::replace(&mut series.seen, at) > skew + step
                || (!is_new && self.interrupted.contains(&series.service));
            let recent_rate = self.rates.get(&series.service).map_or(0.0, |(rate, _)| *rate);
            let plausible = MAX_FIRST_RATE.max(recent_rate * MAX_FIRST_GROWTH)
                * (self.lag + step).max(Duration::MINUTE).as_secs_f64();
            if (was_away && gained > 0.0) || (is_new_or_reset && gained > plausible) {
                increase.gaps.entry(series.service.clone()).or_insert(Gap::Backlog);
            }
            *increase.by_service.entry(series.service.clone()).or_default() += gained;
            // A server may go on showing the last value of a target that is down.
            let is_up = || series.target.as_ref().is_none_or(|target| !targets.is_down(target, at));
            if is_any_down && (gained > 0.0 || is_up()) {
                scraped.insert((series.service.clone(), series.target.clone()));
            }
        }
        self.find_failed_scrapes(&mut increase, &scraped, targets, at);
        self.interrupted =
            increase.gaps.iter().filter(|(_, gap)| **gap != Gap::Backlog).map(|(name, _)| name.clone()).collect();
        increase.by_service.retain(|service, _| !increase.gaps.contains_key(service));
        for (service, gained) in increase.by_service.iter().filter(|(_, gained)| **gained > 0.0) {
            self.rates.insert(service.clone(), (gained / step.as_secs_f64(), at));
        }
        increase
    }

    /// Marks a gap for each service that has at least half of its targets down. If fewer are down, a slightly low count
    /// is more useful than a gap. A service without targets has a gap if its whole job is down, since the service may
    /// have woken.
    fn find_failed_scrapes(
        &mut self,
        increase: &mut Increase,
        scraped: &HashSet<(Arc<str>, Option<Target>)>,
        targets: &Targets,
        at: Time,
    ) {
        let failing = targets.down(at).map(|(job, _)| job).filter(|job| !targets.is_job_up(job, at));
        self.failing_jobs = failing.map(|job| (job.clone(), *self.failing_jobs.get(job).unwrap_or(&at))).collect();
        let (mut down, mut in_failing_jobs) = (HashSet::new(), HashSet::new());
        for TrackedSeries { service, target, .. } in self.series.values() {
            let Some(own @ (job, _)) = target else { continue };
            increase.is_any_job_up = increase.is_any_job_up || targets.is_job_up(job, at);
            if targets.is_down(own, at) && !scraped.contains(&(service.clone(), target.clone())) {
                down.insert((service, own));
            }
            // The first scrape of a new pod often fails.
            if self.failing_jobs.get(job).is_some_and(|since| *since + self.lag < at) {
                in_failing_jobs.insert(service);
            }
        }
        let mut balance = HashMap::<&Arc<str>, i64>::from_iter(in_failing_jobs.into_iter().map(|service| (service, 0)));
        down.into_iter().for_each(|(service, _)| *balance.entry(service).or_default() -= 1);
        scraped.iter().for_each(|(service, _)| *balance.entry(service).or_default() += 1);
        for (service, _) in balance.into_iter().filter(|(_, balance)| *balance <= 0) {
            increase.gaps.insert(service.clone(), Gap::ScrapeFails);
        }
    }
}

/// Returns the name under which a series' service is stored in the database.
pub(super) fn service(labels: &Labels) -> Option<Arc<str>> {
    let service = labels.get("service")?;
    let name = labels.get("namespace").map_or_else(|| service.clone(), |namespace| format!("{service}.{namespace}"));
    (name.len() <= MAX_NAME_LENGTH && !name.contains(char::is_control)).then(|| name.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Builds a series whose values are a minute apart. A `-` is a missing value.
    fn series(labels: &str, values: &str) -> Series {
        let label = |label: &str| label.split_once('=').map(|(name, value)| (name.into(), value.into()));
        let values = (1..).zip(values.split(' ')).filter(|(_, value)| *value != "-");
        Series {
            metric: labels.split(' ').filter_map(label).collect(),
            values: values.map(|(minute, value)| (f64::from(minute) * 60.0, value.to_owned())).collect(),
        }
    }

    /// Returns the calls of service `a` in each minute, with `?` for a gap.
    fn calls(found: Vec<Series>, up: &[Series], minutes: u64) -> String {
        let ends = Vec::from_iter((1..=minutes).map(|minute| Time::ZERO + Duration::MINUTE * minute));
        let increases =
            Counters::new(Duration::from_secs(30)).increases(found, &Targets::new(up), &ends, Duration::MINUTE);
        let shown = |increase: &Increase| match increase.gaps.get("a") {
            Some(_) => "?".to_owned(),
            None => increase.by_service.get("a").unwrap_or(&0.0).to_string(),
        };
        Vec::from_iter(increases.iter().map(shown)).join(" ")
    }

    #[test]
    fn pods_that_come_go_and_restart_are_summed_and_nan_is_a_gap() {
        let found = vec![
            series("service=a pod=x", "5 7 NaN 8 2"),
            series("service=a pod=y", "- 1"),
            series("service=b", "NaN NaN 1 NaN 1"),
        ];
        assert_eq!(calls(found, &[], 5), "5 3 ? ? 2");
    }

    #[test]
    fn replicas_that_label_their_copies_count_each_call_once() {
        let copy = |replica, values| series(&format!("service=a instance=x prometheus_replica={replica}"), values);
        assert_eq!(calls(vec![copy(0, "5 15 25"), copy(1, "3 13 23 33")], &[], 4), "5 10 10 8");
    }

    #[test]
    fn calls_from_before_a_series_was_seen_are_not_counted() {
        assert_eq!(calls(vec![series("service=a", "- 5000000 5000600")], &[], 3), "0 ? 600");
        assert_eq!(calls(vec![series("service=a", "5000000 5000600 3000000 3000600")], &[], 4), "? 600 ? 600");
        assert_eq!(calls(vec![series("service=a", "1 - - - 900 910")], &[], 6), "1 0 0 0 ? 10");
    }

    #[test]
    fn failed_scrapes_are_a_gap_unless_most_pods_are_still_counted() {
        let pod = |instance, values| series(&format!("service=a job=j instance={instance}"), values);
        let up = [series("job=j instance=x", "- 0 0"), series("job=j", "3 2 2 2")];
        assert_eq!(calls(vec![pod("x", "1")], &up, 4), "1 ? ? 0");
        assert_eq!(calls(vec![pod("x", "1"), pod("y", "1 2 3"), pod("z", "1 2 3")], &up, 3), "3 2 2");
    }

    #[test]
    fn a_sleeping_service_has_a_gap_while_no_target_of_its_job_can_be_scraped() {
        let up = [series("job=j instance=new", "- - 0 0 0"), series("job=other", "9 9 9 9 9 9")];
        assert_eq!(calls(vec![series("service=a job=j instance=old", "1")], &up, 6), "1 0 0 ? ? 0");
    }
}
