//! What Prometheus answers.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;

/// What a query gets.
#[derive(Deserialize)]
pub struct Answer {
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

/// One of the results of a range query.
#[derive(Deserialize)]
pub struct Series {
    /// Its labels.
    pub metric: BTreeMap<String, String>,
    /// (seconds since the epoch, number)
    pub values: Vec<(f64, String)>,
}

impl Answer {
    /// Those of a range query, or why there are none.
    pub fn series(self) -> Result<Vec<Series>> {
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
    pub fn samples(&self) -> impl Iterator<Item = (i64, f64)> {
        let number = |text: &str| text.parse().ok().filter(|number: &f64| number.is_finite());
        self.values.iter().filter_map(move |(seconds, text)| Some(((seconds * 1e6).round() as i64, number(text)?)))
    }
}
