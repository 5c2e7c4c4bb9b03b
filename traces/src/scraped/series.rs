//! Converts Prometheus series into calls per function and minute.

use std::collections::{BTreeSet, HashMap};
use std::str::FromStr;

use anyhow::{Context, Result, ensure};
use preheat_core::{Duration, Time};

use crate::collector::{Collector, MAX_TRACE_DAYS, MINUTE, micros};
use crate::log::UNNAMED;
use crate::prometheus::{Counter, Series, Target, Targets, by_process};

const FUNCTION_LABELS: [&str; 9] = [
    "function",
    "function_name",
    "kn_service_name",
    "service_name",
    "configuration_name",
    "service",
    "ingress",
    "app",
    "job",
];
/// If no known label names the function, a series' only label does. These labels are ignored for that purpose.
const OTHER_LABELS: [&str; 8] =
    ["__name__", "code", "status", "status_code", "response_code", "method", "instance", "pod"];
const MAX_STEP: i64 = 1440 * MINUTE;
/// Prometheus itself carries a sample forward for this long.
const LOOKBACK: i64 = 5 * MINUTE;
/// The longest common scrape interval, which is how far one Prometheus replica may be behind another.
const REPLICA_SKEW: Duration = Duration::MINUTE;
/// A new or restarted counter whose value needs more calls a second than this, and several times its largest increase,
/// did not begin at zero. It is an old process that is seen for the first time, or a sum that has lost a part.
const MAX_FIRST_RATE: f64 = 100.0;
const MAX_FIRST_GROWTH: f64 = 4.0;

/// What a sample's value means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Values {
    /// Calls since the process started.
    Counter,
    /// Calls in this much time.
    Per(Duration),
}

impl Values {
    pub(super) fn of_query(query: &str) -> Option<Self> {
        let range = || query.split_once('[')?.1.split([']', ':']).next()?.parse().ok();
        match query.replace(' ', "") {
            // Arithmetic on a series changes its unit.
            bare if bare.contains(")*") || bare.contains(")/") || bare.starts_with(char::is_numeric) => None,
            bare if bare.contains("rate(") => Some(Self::Per(Duration::SECOND)),
            bare if bare.contains("increase(") => range().map(Self::Per),
            _ => None,
        }
    }
}

impl FromStr for Values {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().to_ascii_lowercase().as_str() {
            "counter" => Ok(Self::Counter),
            "rate" => Ok(Self::Per(Duration::SECOND)),
            range => (range
                .parse()
                .ok()
                .filter(|duration| (Duration::SECOND..=Duration::DAY).contains(duration))
                .map(Self::Per))
            .ok_or_else(|| "expected counter, rate, or a duration such as 1m for increase(…[1m])".into()),
        }
    }
}

fn pairs(series: &Series) -> impl Iterator<Item = ((i64, f64), (i64, f64))> {
    series.samples().zip(series.samples().skip(1))
}

pub(super) fn watch(series: &Series, step: i64, collector: &mut Collector) {
    series.samples().for_each(|(at, _)| collector.watch(at - step, at));
}

fn function<'a>(series: &'a Series, label: Option<&str>) -> Result<&'a str> {
    let mut others =
        series.metric.iter().filter(|label| !OTHER_LABELS.contains(&label.0.as_str())).map(|label| label.1);
    let only = others.next().filter(|_| others.next().is_none());
    match label {
        Some(label) => {
            series.metric.get(label).map(String::as_str).with_context(|| format!("a series has no label {label:?}"))
        }
        None => {
            Ok(FUNCTION_LABELS.iter().find_map(|name| series.metric.get(*name)).or(only).map_or(UNNAMED, |name| name))
        }
    }
}

fn is_counter(series: &Series) -> bool {
    series.metric.get("__name__").is_some_and(|name| name.ends_with("_total") || name.ends_with("_count"))
}

/// Adds the series to the collector. A sample covers the step that ends at it, and a function's series are summed.
pub(super) fn collect(
    found: Vec<Series>,
    targets: &Targets,
    values: Option<Values>,
    label: Option<&str>,
    collector: &mut Collector,
) -> Result<()> {
    let found = &by_process(found);
    ensure!(!found.is_empty(), "it has no series");
    let values = values.or(found.iter().all(is_counter).then_some(Values::Counter));
    let values = values.context(
        "the kind of values is unknown: pass --values counter, --values rate, or --values 1m for increase(…[1m])",
    )?;
    let default_step = median_step(found.iter().flat_map(pairs)).unwrap_or(MINUTE);
    // A range query has one step, however seldom one of its series has a value.
    let query_step = found.iter().filter_map(|series| median_step(pairs(series))).min();
    let first = found.iter().filter_map(|series| series.samples().next()).map(|sample| sample.0).min();

    let mut owners = HashMap::<_, BTreeSet<_>>::new();
    for series in found {
        let name = function(series, label)?;
        ensure!(series.samples().all(|sample| sample.1 >= 0.0), "{name:?} has a negative number of calls");
        let step = if values == Values::Counter { median_step(pairs(series)) } else { query_step };
        let step = step.unwrap_or(default_step);
        let is_in_order = pairs(series).all(|(before, after)| before.0 < after.0);
        ensure!(is_in_order && step <= MAX_STEP, "expected samples in order, at most a day apart");
        // A counter's increase over a longer outage cannot be assigned to any minute.
        let is_bridged = |from: i64, until: i64| until - from <= LOOKBACK.max(2 * step);
        let scraped = || pairs(series).filter(|(before, after)| is_bridged(before.0, after.0));
        watch(series, step, collector);
        scraped().filter(|_| values == Values::Counter).for_each(|(before, after)| collector.watch(before.0, after.0));

        let app = ["namespace", "namespace_name", "k8s_namespace_name"].iter().find_map(|key| series.metric.get(*key));
        let app = app.map_or("", |app| app);
        if let Some(target) = Targets::from_labels(&series.metric) {
            owners.entry(target).or_default().insert((app, name));
        }
        let function = collector.function(app, name);
        let no_numbers = series.readings().filter(|(_, value)| value.is_none());
        no_numbers.for_each(|(at, _)| function.miss(micros(at) - step, micros(at)));
        match values {
            Values::Per(duration) => {
                let share = step as f64 / duration.as_micros() as f64;
                series.samples().for_each(|(at, calls)| function.count(at - step, at, calls * share));
            }
            Values::Counter => {
                let mut counter = Counter::new(REPLICA_SKEW);
                // Each increase has a time, a number of calls, and whether the counter restarted.
                let mut before = None;
                let increases = Vec::from_iter(series.readings().filter_map(|(at, value)| {
                    let calls = counter.increase(at, value?);
                    let was_zero = std::mem::replace(&mut before, value) == Some(0.0);
                    Some((micros(at), calls, Some(calls) == value && !was_zero))
                }));
                let most =
                    increases.iter().filter(|increase| !increase.2).map(|increase| increase.1).fold(0.0, f64::max);
                let plausible = (MAX_FIRST_RATE * step.max(MINUTE) as f64 / 1e6).max(most * MAX_FIRST_GROWTH);
                // A series that appears later than the others had no calls before.
                let birth = increases
                    .first()
                    .filter(|increase| Some(increase.0) > first)
                    .map(|increase| (increase.0 - step, 0.0, false));
                let all = || birth.iter().chain(&increases);
                for (&(from, ..), &(until, calls, began_anew)) in all().zip(all().skip(1)) {
                    if is_bridged(from, until) && !(began_anew && calls > plausible) {
                        function.count(from, until, calls);
                    } else if calls > 0.0 && until - from < MAX_TRACE_DAYS * 1440 * MINUTE {
                        function.miss(from, until);
                    }
                }
            }
        }
    }
    mark_failed_scrapes(targets, &owners, collector);
    Ok(())
}

/// Marks a gap for a function while one of its targets is down. It also marks one while the whole job is down, because
/// the function may have woken. `owners` has the apps and names of each target's functions.
fn mark_failed_scrapes(targets: &Targets, owners: &HashMap<Target, BTreeSet<(&str, &str)>>, collector: &mut Collector) {
    let mut by_job = HashMap::<_, BTreeSet<_>>::new();
    owners.iter().for_each(|((job, _), functions)| by_job.entry(job).or_default().extend(functions));
    let failing_jobs =
        |at: Time| BTreeSet::from_iter(targets.down(at).map(|(job, _)| job).filter(|job| !targets.is_job_up(job, at)));
    for at in targets.failures() {
        let own = targets.down(at).filter_map(|target| owners.get(target)).flatten();
        // The first scrape of a new pod often fails, so a job counts as down only from its second minute.
        let (before, now) = (failing_jobs(at - Duration::MINUTE), failing_jobs(at));
        let of_jobs = now.intersection(&before).filter_map(|job| by_job.get(job)).flatten().copied();
        own.chain(of_jobs).for_each(|(app, name)| collector.function(app, name).miss(micros(at) - MINUTE, micros(at)));
    }
}

fn median_step(pairs: impl Iterator<Item = ((i64, f64), (i64, f64))>) -> Option<i64> {
    let mut steps: Vec<i64> = pairs.map(|(before, after)| after.0 - before.0).collect();
    steps.sort_unstable();
    steps.get(steps.len().saturating_sub(1) / 2).copied()
}
