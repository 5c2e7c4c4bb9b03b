//! Reads the metrics that a gateway reports for some of its functions.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use http_body_util::{BodyExt, Limited};

use super::Client;

const MAX_PAGE: usize = 256 << 20;
const TIMEOUT: Duration = Duration::from_secs(20);

pub(super) struct MetricsReader<'a> {
    pub(super) client: &'a Client,
    pub(super) gateway: &'a str,
    pub(super) names: &'a [String],
}

/// Each metric's total since the gateway started, summed over the functions.
pub(super) type Reading = HashMap<String, f64>;

impl MetricsReader<'_> {
    pub(super) async fn read(&self) -> Result<Reading> {
        let page = tokio::time::timeout(TIMEOUT, self.page()).await.context("it did not answer in time").flatten();
        let page = page.with_context(|| format!("cannot read {}/metrics", self.gateway))?;
        let wanted: HashSet<&str> = self.names.iter().map(String::as_str).collect();
        let (mut reading, mut served) = (Reading::default(), HashSet::new());
        for (metric, function, value) in page.lines().filter_map(sample).filter(|sample| wanted.contains(sample.1)) {
            served.insert(function);
            *reading.entry(metric.to_owned()).or_default() += value;
        }
        if let Some(missing) = self.names.iter().find(|name| !served.contains(name.as_str())) {
            bail!("{} does not serve {missing}; `preheat trace config TRACE` prints a config that does", self.gateway);
        }
        Ok(reading)
    }

    async fn page(&self) -> Result<String> {
        let response = self.client.get(format!("{}/metrics", self.gateway).parse()?).await?;
        ensure!(response.status().is_success(), "it answered {}", response.status());
        let body = Limited::new(response.into_body(), MAX_PAGE).collect().await.map_err(anyhow::Error::from_boxed)?;
        Ok(String::from_utf8_lossy(&body.to_bytes()).into_owned())
    }
}

/// Parses a line whose only label is the function into (metric, function, value).
fn sample(line: &str) -> Option<(&str, &str, f64)> {
    let (metric, rest) = line.split_once("{function=\"")?;
    let (function, value) = rest.split_once("\"} ")?;
    Some((metric, function, value.parse().ok()?))
}
