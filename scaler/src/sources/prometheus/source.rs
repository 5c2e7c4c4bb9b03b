//! The queries that a sidecar makes, and the checks of how fresh Prometheus's data is.

use std::collections::{BTreeSet, HashSet};
use std::time::Duration as StdDuration;

use anyhow::{Context, Result, ensure};
use preheat_common::http;
use preheat_core::{Duration, Time, plural};
use preheat_traces::prometheus::{Client, Series};
use url::Url;

use crate::PrometheusOptions;
use crate::wall_clock;

const TIMEOUT: StdDuration = StdDuration::from_secs(60);
const LOGIN_ADVICE: &str = "give [prometheus] a `token_file`, or a `username` and a `password_file`";
/// The longest that data may take to arrive. A scrape that is still missing after this is assumed not to have happened.
pub(super) const MAX_DELAY: Duration = Duration::from_secs(300);

/// A connection for one round of queries. Each round reads the credential files again.
pub(super) struct Source<'a> {
    options: &'a PrometheusOptions,
    client: Client,
    /// The prefix of every error message.
    context: String,
}

impl<'a> Source<'a> {
    pub(super) fn connect(options: &'a PrometheusOptions) -> Result<Self> {
        let url = Url::parse(&options.url)?;
        let context = format!("cannot use Prometheus at {}", http::display_url(&url));
        let client = options.login.header().and_then(|login| {
            Client::new(url, options.ca_file.as_deref(), options.headers.clone().into_iter().chain(login), LOGIN_ADVICE)
        });
        Ok(Self { options, client: client.context(context.clone())?.with_timeout(TIMEOUT), context })
    }

    pub(super) async fn range(&self, query: &str, from: Time, until: Time, step: Duration) -> Result<Vec<Series>> {
        let (client, query) = (self.client.clone(), query.to_owned());
        let found = tokio::task::spawn_blocking(move || client.range(&query, from, until, step)).await?;
        found.context(self.context.clone())
    }

    /// Returns the latest step, up to `now`, for which the server has the counters. Returns `None` if there is no such
    /// step within [`MAX_DELAY`].
    ///
    /// Samples arrive late when they come by remote write. VictoriaMetrics also holds back its newest 30 s: it leaves
    /// those steps out, or repeats the last value before them. It does the same to `time()`, whose true value is known,
    /// so querying `time()` shows which steps are held back.
    pub(super) async fn latest_step(&self, now: Time, step: Duration) -> Result<Option<Time>> {
        let from = (now - MAX_DELAY).floor(step);
        // If the server cannot evaluate `time()`, only its samples are used. Any other error will recur in the next
        // query.
        let clock = self.range("time()", from, now, step).await.unwrap_or_default();
        let is_accurate = |(at, value): &(Time, Option<f64>)| value.is_some_and(|value| age(*at, value).abs() < 0.5);
        let server_time =
            clock.iter().flat_map(Series::readings).filter(is_accurate).last().map_or(now, |(at, _)| at.min(now));
        // The first range usually has the answer, and is far cheaper to query.
        for from in [server_time, from] {
            if let Some(latest) = self.fresh_steps(from, server_time, step).await?.into_iter().max() {
                return Ok(Some(latest.min(server_time)));
            }
        }
        Ok(None)
    }

    /// Returns the steps at which the counters had been scraped recently.
    pub(super) async fn fresh_steps(&self, from: Time, until: Time, step: Duration) -> Result<HashSet<Time>> {
        let scrapes = self.range(&self.options.queries.scraped_at, from, until, step).await?;
        let max_age = 2.0 * self.options.lag.as_secs_f64() + 1.0;
        let fresh = |(at, scraped): (Time, Option<f64>)| (age(at, scraped?) <= max_age).then_some(at);
        Ok(scrapes.iter().flat_map(Series::readings).filter_map(fresh).collect())
    }

    /// Queries the call counters. Fails if there are series but none has a `service` label.
    pub(super) async fn calls(&self, query: &str, from: Time, until: Time, step: Duration) -> Result<Vec<Series>> {
        let calls = self.range(query, from, until, step).await?;
        let is_named = calls.is_empty() || calls.iter().any(|series| series.metric.contains_key("service"));
        ensure!(is_named, "no series of `prometheus.calls` has a `service` label");
        Ok(calls)
    }
}

/// Returns how many seconds before `at` a Unix timestamp lies.
fn age(at: Time, seconds: f64) -> f64 {
    (at - Time::ZERO).as_secs_f64() - seconds
}

impl PrometheusOptions {
    /// Describes the calls that Prometheus has for the last hour. Fails if a sidecar would get no demand now.
    pub async fn probe(&self) -> Result<String> {
        let (source, now) = (Source::connect(self)?, wall_clock().floor(Duration::SECOND));
        let latest = source.latest_step(now, Duration::SECOND).await?.with_context(|| {
            format!(
                "no demand would arrive, because `{}` shows no scrape in the last {MAX_DELAY}",
                self.queries.scraped_at
            )
        })?;
        let found = source.calls(&self.queries.calls, latest - Duration::MINUTE * 60, latest, Duration::MINUTE).await?;
        let services = BTreeSet::from_iter(found.iter().filter_map(|series| series.metric.get("service")));
        let namespaces = BTreeSet::from_iter(found.iter().filter_map(|series| series.metric.get("namespace").cloned()));
        let calls = match (services.len(), Vec::from_iter(namespaces).join(", ")) {
            (0, _) => {
                "it shows no calls in the last hour; if there were any, check `queries` and the scrape config".into()
            }
            (count, namespaces) if namespaces.is_empty() => format!("it shows calls to {}", plural(count, "service")),
            (count, namespaces) => {
                format!("it shows calls to {} in {namespaces:.300}", plural(count, "service"))
            }
        };
        Ok(if latest < now { format!("{calls}; its data is {} behind", now - latest) } else { calls })
    }
}
