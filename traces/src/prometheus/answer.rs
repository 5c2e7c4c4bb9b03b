//! Parses the responses of Prometheus' query API.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use preheat_core::{Duration, Time};
use serde::Deserialize;

/// The labels by which Thanos, Mimir and the Prometheus Operator tell the copies of a series apart.
const REPLICA_LABELS: [&str; 4] = ["prometheus_replica", "receive_replica", "replica", "__replica__"];

/// The labels of a series, by name.
pub type Labels = BTreeMap<String, String>;

/// The response to a query.
#[derive(Deserialize)]
pub struct Answer {
    status: String,
    error: Option<String>,
    data: Option<Data>,
    warnings: Option<Vec<String>>,
    /// A VictoriaMetrics cluster sets this if one of its nodes did not answer.
    #[serde(default, rename = "isPartial")]
    is_partial: bool,
}

/// The error for an answer that lacks some of its data, with what the server said about that.
#[derive(Debug, thiserror::Error)]
#[error("its answer is partial: {:.300}", .0.replace(char::is_control, " "))]
pub struct PartialResponse(String);

#[derive(Deserialize)]
struct Data {
    #[serde(rename = "resultType")]
    kind: String,
    result: serde_json::Value,
}

/// One of the results of a range query.
#[derive(Deserialize)]
pub struct Series {
    /// The series' labels.
    pub metric: BTreeMap<String, String>,
    /// Pairs of a time in seconds since 1970 and a value.
    #[serde(default)]
    pub values: Vec<(f64, String)>,
}

impl Answer {
    /// Returns the series of a range query, or an error if the query failed or the answer is partial.
    pub fn series(self) -> Result<Vec<Series>> {
        let Some(Data { kind, result }) = self.data.filter(|_| self.status == "success") else {
            bail!("the query failed: {}", self.error.unwrap_or(self.status));
        };
        ensure!(kind == "matrix", "it holds a {kind:?}, not a range: use /api/v1/query_range");
        // PromQL's own warnings, such as that a name does not end in `_total`, do not mean that data is missing.
        let warning = self.warnings.into_iter().flatten().find(|warning| !warning.starts_with("PromQL "));
        if let Some(cause) = warning.or(self.is_partial.then(|| "a storage node did not answer".into())) {
            return Err(PartialResponse(cause).into());
        }
        let found: Vec<Series> = serde_json::from_value(result).context("its series are malformed")?;
        let is_time = |sample: &(f64, String)| (0.0..1e11).contains(&sample.0);
        ensure!(found.iter().flat_map(|series| &series.values).all(is_time), "expected times in seconds since 1970");
        Ok(found)
    }
}

impl Series {
    /// Yields each time in microseconds with its value. Values that are not numbers are missing data, and are skipped.
    pub fn samples(&self) -> impl Iterator<Item = (i64, f64)> {
        self.readings().filter_map(|(at, value)| Some((at.as_micros().cast_signed(), value?)))
    }

    /// Every value with its time, and `None` for one that is not a number.
    pub fn readings(&self) -> impl Iterator<Item = (Time, Option<f64>)> {
        let time = |seconds: f64| Time::ZERO + Duration::from_micros((seconds * 1e6).round() as u64);
        self.values.iter().map(move |(seconds, text)| (time(*seconds), number(text)))
    }
}

fn number(text: &str) -> Option<f64> {
    text.parse().ok().filter(|number: &f64| number.is_finite())
}

/// Merges the copies that Prometheus replicas have made of one process's series, keeping the highest value at each
/// time.
pub fn by_process(found: Vec<Series>) -> Vec<Series> {
    let mut joined = BTreeMap::<Labels, Vec<(f64, String)>>::new();
    for Series { mut metric, values } in found {
        // Without an `instance`, a label such as `replica` may be all that tells two processes apart.
        let has_instance = metric.contains_key("instance");
        metric.retain(|label, _| !REPLICA_LABELS.contains(&label.as_str()) || (label == "replica" && !has_instance));
        let known = joined.entry(metric).or_default();
        let is_copy = !known.is_empty();
        known.extend(values);
        if is_copy {
            let rank = |text: &str| number(text).unwrap_or(f64::NEG_INFINITY);
            known.sort_by(|a, b| a.0.total_cmp(&b.0).then_with(|| rank(&b.1).total_cmp(&rank(&a.1))));
            known.dedup_by_key(|value| value.0);
        }
    }
    joined.into_iter().map(|(metric, values)| Series { metric, values }).collect()
}
