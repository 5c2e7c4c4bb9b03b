//! Reads a trace from a Prometheus range query, either from a server or from a saved response.

mod series;
mod server;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::Args;
use preheat_common::http;
use preheat_core::Duration;
use serde_json::Value;
use ureq::http::{HeaderName, HeaderValue};
use url::Url;

use self::series::Values;
use self::server::Server;
use super::Trace;
use super::collector::{Collector, MAX_TRACE_DAYS, MINUTE};
use crate::prometheus::{Answer, Client, Preset, Queries, Series, Targets};

const TOKEN_VARIABLE: &str = "PROMETHEUS_TOKEN";
const LOGIN_ADVICE: &str = "put USER:PASSWORD@ in the URL or a bearer token in PROMETHEUS_TOKEN, or give a --header";

/// The options for reading a trace from Prometheus.
#[derive(Args, Clone, Debug, Default)]
pub struct PrometheusOptions {
    /// For a Prometheus URL: knative, openfaas, ingress-nginx, traefik or keda-http; or a counter of calls, or its
    /// rate() or increase()
    #[arg(long, value_name = "PROMQL")]
    pub query: Option<String>,
    /// How much history to query [default: 7d]
    #[arg(long, value_name = "DURATION", requires = "query")]
    pub since: Option<Duration>,
    /// The kind of values that the query returns: counter, rate, or the range of an increase(), such as 1m
    #[arg(long, value_name = "KIND")]
    pub values: Option<Values>,
    /// A header to send to Prometheus, such as "X-Scope-OrgID: team"; repeat it for more
    #[arg(long = "header", value_name = "NAME: VALUE")]
    pub headers: Vec<String>,
    /// A PEM file of certificates to trust for Prometheus, in place of the system's
    #[arg(long, value_name = "FILE")]
    pub ca_file: Option<PathBuf>,
}

impl PrometheusOptions {
    /// Whether any option is given that applies only to a server.
    pub(super) fn needs_server(&self) -> bool {
        self.query.is_some() || !self.headers.is_empty() || self.ca_file.is_some()
    }

    fn client(&self, url: &Url) -> Result<Client> {
        let token = std::env::var(TOKEN_VARIABLE).ok().map(|token| format!("authorization: Bearer {}", token.trim()));
        // The error does not quote the header, because it may hold a secret.
        let header = |text: &String| {
            let (name, value) = text.split_once([':', '=']).map(|(name, value)| (name.trim(), value.trim()))?;
            (name.parse::<HeaderName>().is_ok() && value.parse::<HeaderValue>().is_ok())
                .then(|| (name.to_owned(), value.to_owned()))
        };
        let headers: Option<Vec<_>> = token.iter().chain(&self.headers).map(header).collect();
        let headers = headers.with_context(|| {
            format!("each --header must be \"NAME: VALUE\" on one line, and {TOKEN_VARIABLE} must be one line")
        })?;
        Client::new(url.clone(), self.ca_file.as_deref(), headers, LOGIN_ADVICE)
    }
}

pub(super) fn is_answer(value: &Value) -> bool {
    value.pointer("/data/resultType").is_some() || value.get("errorType").is_some()
}

pub(super) fn read_saved(
    answer: Value,
    options: &PrometheusOptions,
    label: Option<&str>,
    collector: &mut Collector,
) -> Result<()> {
    let answer: Answer = serde_json::from_value(answer).context("it is not the answer to a range query")?;
    series::collect(answer.series()?, &Targets::default(), options.values, label, collector)
}

pub(super) fn query(
    url: &str,
    options: &PrometheusOptions,
    label: Option<&str>,
    notes: &mut Vec<String>,
) -> Result<Trace> {
    let url = Url::parse(url).map_err(|cause| anyhow!("expected the URL of a Prometheus server ({cause})"))?;
    let mut read = || {
        let (client, mut collector) = (options.client(&url)?, Collector::default());
        let in_url = url.query_pairs().find(|pair| pair.0 == "query").map(|pair| pair.1.into_owned());
        let (query, found, up) = match (&options.query, &in_url) {
            (Some(query), _) => {
                let since = options.since.unwrap_or(Duration::DAY * 7);
                let longest = Duration::DAY * MAX_TRACE_DAYS.unsigned_abs();
                ensure!((Duration::MINUTE..longest).contains(&since), "--since must be from 1m to under {longest}");
                let mut server = Server::new(client, since);
                if let Ok(preset) = serde_json::from_value::<Preset>(query.trim().to_ascii_lowercase().into()) {
                    let trace = read_preset(&mut server, preset);
                    notes.extend(server.note());
                    return trace;
                }
                let [found, scraped, up] = server.query([query, "count(up == 1)", Targets::QUERY])?;
                // A sleeping service may have no series. While anything is scraped, that is zero demand and no gap.
                scraped.iter().for_each(|scraped| series::watch(scraped, MINUTE, &mut collector));
                notes.extend(server.note());
                (query, found, up)
            }
            (None, Some(query)) => (query, client.get()?, Vec::new()),
            (None, None) => {
                bail!("--query is required: pass {}, or a counter such as preheat_calls_total", Preset::NAMES)
            }
        };
        ensure!(!found.is_empty(), "{query:?} has no series in the queried period");
        let (count, targets) = (found.len(), targets_behind(&found, up));
        series::collect(found, &targets, options.values.or(Values::of_query(query)), label, &mut collector)?;
        let trace = collector.finish()?;
        if count > 1 && trace.functions.len() == 1 && label.is_none() {
            notes.push(format!(
                "{count} series are counted as one function. To split them, pass --function-column or --query knative"
            ));
        }
        Ok(trace)
    };
    read().with_context(|| format!("cannot use Prometheus at {}", http::display_url(&url)))
}

/// The state of the jobs that these series come from.
fn targets_behind(found: &[Series], mut up: Vec<Series>) -> Targets {
    let jobs = BTreeSet::from_iter(found.iter().filter_map(|series| series.metric.get("job")));
    up.retain(|series| series.metric.get("job").is_some_and(|job| jobs.contains(job)));
    Targets::new(&up)
}

/// Reads a platform's counters with the sidecar's queries. As in the sidecar, concurrency is unlimited.
fn read_preset(server: &mut Server, preset: Preset) -> Result<Trace> {
    let Queries { calls, busy, scraped_at, .. } = preset.into();
    // A pod may come and go within a minute.
    let [calls, busy] =
        [&calls, busy.as_ref().unwrap_or(&calls)].map(|query| format!("last_over_time(({query})[1m:15s])"));
    let [calls, busy, scraped, up] = server.query([&calls, &busy, &scraped_at, Targets::QUERY])?;
    ensure!(!calls.is_empty(), "it has no call counters from that platform in the queried period");
    let mut collector = Collector::default();
    scraped.iter().for_each(|scraped| series::watch(scraped, MINUTE, &mut collector));

    let mut totals = BTreeMap::<_, [f64; 2]>::new();
    for (place, found) in [&calls, &busy].into_iter().enumerate() {
        for one in found {
            let service = ["namespace", "service"].map(|label| one.metric.get(label).map_or("", String::as_str));
            totals.entry(service).or_default()[place] += one.samples().last().map_or(0.0, |sample| sample.1);
        }
    }
    for ([namespace, service], [calls, seconds]) in totals.into_iter().filter(|(_, totals)| totals[0] > 0.0) {
        let known = &mut collector.function(namespace, service).known;
        known.set_mean_duration((seconds > 0.0).then(|| Duration::from_secs_f64(seconds / calls)));
        known.concurrency = Some(0);
    }
    let targets = targets_behind(&calls, up);
    series::collect(calls, &targets, Some(Values::Counter), Some("service"), &mut collector)?;
    collector.finish()
}
