//! From Prometheus' series to calls per function and minute.

use std::collections::BTreeMap;
use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure};
use preheat_core::Span;
use serde::Deserialize;

use crate::trace::collector::{Collector, MINUTE};
use crate::trace::log::UNNAMED;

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
/// Where no other label names a function, a lone one does, unless it is one of these.
const OTHER_LABELS: [&str; 8] =
    ["__name__", "code", "status", "status_code", "response_code", "method", "instance", "pod"];
const LONGEST_STEP: i64 = 1440 * MINUTE;
/// Prometheus itself carries a sample forward for this long.
const LOOKBACK: i64 = 5 * MINUTE;

/// What a sample's number is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Values {
    /// Calls since the process started.
    Counter,
    /// Calls in this much time.
    Per(Span),
}

impl Values {
    pub(super) fn of_query(query: &str) -> Option<Self> {
        let range = || query.split_once('[')?.1.split([']', ':']).next()?.parse().ok();
        match query.replace(' ', "") {
            // Arithmetic on a series changes its unit.
            bare if bare.contains(")*") || bare.contains(")/") || bare.starts_with(char::is_numeric) => None,
            bare if bare.contains("rate(") => Some(Self::Per(Span::SECOND)),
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
            "rate" => Ok(Self::Per(Span::SECOND)),
            range => (range.parse().ok().filter(|span| (Span::SECOND..=Span::DAY).contains(span)).map(Self::Per))
                .ok_or_else(|| "expected counter, rate, or a duration such as 1m for increase(…[1m])".into()),
        }
    }
}

#[derive(Deserialize)]
pub(super) struct Answer {
    status: String,
    error: Option<String>,
    data: Option<Data>,
}

#[derive(Deserialize)]
struct Data {
    #[serde(rename = "resultType")]
    kind: String,
    result: serde_json::Value,
}

#[derive(Deserialize)]
pub(super) struct Series {
    pub(super) metric: BTreeMap<String, String>,
    /// (seconds since the epoch, number)
    pub(super) values: Vec<(f64, String)>,
}

impl Answer {
    pub(super) fn series(self) -> Result<Vec<Series>> {
        let Some(Data { kind, result }) = self.data.filter(|_| self.status == "success") else {
            bail!("the query failed: {}", self.error.unwrap_or(self.status));
        };
        ensure!(kind == "matrix", "it holds a {kind:?}, not a range: ask /api/v1/query_range");
        let found: Vec<Series> = serde_json::from_value(result).context("its series are damaged")?;
        let is_time = |sample: &(f64, String)| (0.0..1e11).contains(&sample.0);
        ensure!(found.iter().flat_map(|series| &series.values).all(is_time), "expected times in seconds since 1970");
        Ok(found)
    }
}

impl Series {
    /// (microseconds, number), without those that are not numbers: they are missing data.
    fn samples(&self) -> impl Iterator<Item = (i64, f64)> {
        let number = |text: &str| text.parse().ok().filter(|number: &f64| number.is_finite());
        self.values.iter().filter_map(move |(seconds, text)| Some(((seconds * 1e6).round() as i64, number(text)?)))
    }

    fn pairs(&self) -> impl Iterator<Item = ((i64, f64), (i64, f64))> {
        self.samples().zip(self.samples().skip(1))
    }

    pub(super) fn watch(&self, step: i64, collector: &mut Collector) {
        self.samples().for_each(|(at, _)| collector.watch(at - step, at));
    }

    fn function(&self, label: Option<&str>) -> Result<&str> {
        let mut others =
            self.metric.iter().filter(|label| !OTHER_LABELS.contains(&label.0.as_str())).map(|label| label.1);
        let only = others.next().filter(|_| others.next().is_none());
        match label {
            Some(label) => {
                self.metric.get(label).map(String::as_str).with_context(|| format!("a series has no {label:?}"))
            }
            None => {
                Ok(FUNCTION_LABELS.iter().find_map(|name| self.metric.get(*name)).or(only).map_or(UNNAMED, |name| name))
            }
        }
    }

    fn is_counter(&self) -> bool {
        self.metric.get("__name__").is_some_and(|name| name.ends_with("_total") || name.ends_with("_count"))
    }
}

/// A sample speaks of the step that ends at it. Series of one function add up.
pub(super) fn collect(
    found: &[Series],
    values: Option<Values>,
    label: Option<&str>,
    collector: &mut Collector,
) -> Result<()> {
    ensure!(!found.is_empty(), "it has no series");
    let values = values.or(found.iter().all(Series::is_counter).then_some(Values::Counter));
    let values = values
        .context("say what its numbers are: --values counter, --values rate, or --values 1m for increase(…[1m])")?;
    let usual_step = median_step(found.iter().flat_map(Series::pairs)).unwrap_or(MINUTE);
    let first = found.iter().filter_map(|series| series.samples().next()).map(|sample| sample.0).min();

    for series in found {
        let name = series.function(label)?;
        ensure!(series.samples().all(|sample| sample.1 >= 0.0), "{name:?} has a negative number of calls");
        let step = median_step(series.pairs()).unwrap_or(usual_step);
        let is_in_order = series.pairs().all(|(before, after)| before.0 < after.0);
        ensure!(is_in_order && step <= LONGEST_STEP, "expected samples in order, at most a day apart");
        // What a counter gained during a longer outage has no minute to go to.
        let scraped = || series.pairs().filter(|(before, after)| after.0 - before.0 <= LOOKBACK.max(2 * step));
        series.watch(step, collector);
        scraped().filter(|_| values == Values::Counter).for_each(|(before, after)| collector.watch(before.0, after.0));

        let app = ["namespace", "namespace_name", "k8s_namespace_name"].iter().find_map(|key| series.metric.get(*key));
        let function = collector.function(app.map_or("", |app| app), name);
        match values {
            Values::Per(span) => {
                let share = step as f64 / span.as_micros() as f64;
                series.samples().for_each(|(at, calls)| function.count(at - step, at, calls * share));
            }
            Values::Counter => {
                // A fall is a restart.
                let rise = |before: f64, after: f64| if after < before { after } else { after - before };
                let rises = || scraped().map(|(before, after)| (before.0, after.0, rise(before.1, after.1)));
                rises().for_each(|(from, until, calls)| function.count(from, until, calls));
                // A new series began at zero, unless it is so large that its process must be older.
                let most = rises().map(|rise| rise.2).fold(10.0, f64::max);
                let born = series.samples().next().filter(|sample| Some(sample.0) > first && sample.1 <= most);
                born.into_iter().for_each(|(at, calls)| function.count(at - step, at, calls));
            }
        }
    }
    Ok(())
}

fn median_step(pairs: impl Iterator<Item = ((i64, f64), (i64, f64))>) -> Option<i64> {
    let mut steps: Vec<i64> = pairs.map(|(before, after)| after.0 - before.0).collect();
    steps.sort_unstable();
    steps.get(steps.len().saturating_sub(1) / 2).copied()
}
