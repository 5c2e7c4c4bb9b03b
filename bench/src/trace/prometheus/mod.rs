//! A Prometheus range query, asked of a server or saved in a file.

mod series;

use std::collections::BTreeMap;
use std::time::SystemTime;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::Args;
use preheat_core::{Span, Time};
use preheat_scaler::{Answer, Preset, Queries, Series, http};
use serde_json::Value;
use url::Url;

use self::series::Values;
use super::Trace;
use super::collector::{Collector, LONGEST_TRACE_DAYS, MINUTE};

/// Prometheus refuses more than 11,000 points a series. A day at a time also bounds an answer's size.
const ASKED_AT_ONCE: Span = Span::DAY;
const LARGEST_ANSWER: u64 = 256 << 20;
const TOKEN_VARIABLE: &str = "PROMETHEUS_TOKEN";

/// What to ask Prometheus, and what its numbers mean.
#[derive(Args, Clone, Debug, Default)]
pub struct PrometheusOptions {
    /// For a Prometheus URL: knative, openfaas or ingress-nginx; or a counter of calls, or its rate() or increase()
    #[arg(long, value_name = "PROMQL")]
    pub query: Option<String>,
    /// How far back to ask [default: 7d]
    #[arg(long, value_name = "DURATION", requires = "query")]
    pub since: Option<Span>,
    /// What Prometheus' numbers are: counter, rate, or the duration that an increase() is over
    #[arg(long, value_name = "KIND")]
    pub values: Option<Values>,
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
    series::collect(&answer.series()?, options.values, label, collector)
}

pub(super) fn query(url: &str, options: &PrometheusOptions, label: Option<&str>) -> Result<Trace> {
    let url = Url::parse(url).map_err(|cause| anyhow!("expected the URL of a Prometheus server ({cause})"))?;
    let read = || {
        let mut collector = Collector::default();
        let in_url = url.query_pairs().find(|pair| pair.0 == "query").map(|pair| pair.1.into_owned());
        let (query, found) = match (&options.query, &in_url) {
            (Some(query), _) => {
                let since = options.since.unwrap_or(Span::DAY * 7);
                let longest = Span::DAY * LONGEST_TRACE_DAYS.unsigned_abs();
                ensure!((Span::MINUTE..longest).contains(&since), "--since must be from 1m to under {longest}");
                // A sleeping service may have no series. While anything is scraped, that is zero demand and no gap.
                for scraped in ask_since(&url, "count(up == 1)", since)? {
                    series::watch(&scraped, MINUTE, &mut collector);
                }
                if let Ok(preset) = serde_json::from_value::<Preset>(query.trim().to_ascii_lowercase().into()) {
                    return read_preset(&url, preset, since, collector);
                }
                (query, ask_since(&url, query, since)?)
            }
            (None, Some(query)) => (query, ask(&url)?),
            (None, None) => bail!(
                "--query must say what counts calls: knative, openfaas, ingress-nginx, or a counter such as preheat_calls_total"
            ),
        };
        ensure!(!found.is_empty(), "{query:?} has no series in that time");
        series::collect(&found, options.values.or(Values::of_query(query)), label, &mut collector)?;
        let trace = collector.finish()?;
        if found.len() > 1 && trace.functions.len() == 1 && label.is_none() {
            eprintln!(
                "{} series are taken for one function: if they are not, give --function-column, or --query knative",
                found.len()
            );
        }
        Ok(trace)
    };
    read().with_context(|| format!("cannot use Prometheus at {}", http::shown(&url)))
}

/// With a sidecar's queries, and as it has no limit on concurrency.
fn read_preset(url: &Url, preset: Preset, since: Span, mut collector: Collector) -> Result<Trace> {
    let Queries { calls, busy, .. } = preset.into();
    // A pod may come and go within a minute.
    let ask = |query: &str| ask_since(url, &format!("last_over_time(({query})[1m:15s])"), since);
    let (calls, busy) = (ask(&calls)?, busy.as_deref().map(ask).transpose()?.unwrap_or_default());
    ensure!(!calls.is_empty(), "it has none of that platform's counters of calls in that time");
    series::collect(&calls, Some(Values::Counter), Some("service"), &mut collector)?;

    let mut totals = BTreeMap::<_, [f64; 2]>::new();
    for (place, found) in [&calls, &busy].into_iter().enumerate() {
        for one in found {
            let service = ["namespace", "service"].map(|label| one.metric.get(label).map_or("", String::as_str));
            totals.entry(service).or_default()[place] += one.samples().last().map_or(0.0, |sample| sample.1);
        }
    }
    for ([namespace, service], [calls, seconds]) in totals.into_iter().filter(|(_, totals)| totals[0] > 0.0) {
        let known = &mut collector.function(namespace, service).known;
        known.set_usual_duration((seconds > 0.0).then(|| Span::from_secs_f64(seconds / calls)));
        known.concurrency = Some(0);
    }
    collector.finish()
}

fn ask_since(server: &Url, query: &str, since: Span) -> Result<Vec<Series>> {
    let end = Time::from(SystemTime::now()).floor(Span::MINUTE);
    let mut from = (end - since).floor(Span::MINUTE);
    let mut joined: BTreeMap<_, Vec<_>> = BTreeMap::new();
    while from <= end {
        let until = (from + ASKED_AT_ONCE).min(end);
        let [start, end] = [from, until].map(|time| time.index(Span::SECOND).to_string());
        let mut url = server.clone();
        let prefix = server.path().split("/api/v1").next().unwrap_or_default().trim_end_matches('/');
        url.set_path(&format!("{prefix}/api/v1/query_range"));
        url.query_pairs_mut().clear().extend_pairs([
            ("query", query),
            ("start", &start),
            ("end", &end),
            ("step", "60"),
        ]);
        ask(&url)?.into_iter().for_each(|series| joined.entry(series.metric).or_default().extend(series.values));
        from = until + Span::MINUTE;
    }
    Ok(joined.into_iter().map(|(metric, values)| Series { metric, values }).collect())
}

fn ask(url: &Url) -> Result<Vec<Series>> {
    let mut request = http::agent(url).get(url.as_str());
    if let Ok(token) = std::env::var(TOKEN_VARIABLE) {
        request = request.header("authorization", format!("Bearer {}", token.trim()));
    }
    let mut response = request.config().timeout_global(Some((Span::MINUTE * 3).into())).build().call()?;
    let body = response.body_mut().with_config().limit(LARGEST_ANSWER).read_to_vec()?;
    match (serde_json::from_slice::<Answer>(&body), response.status()) {
        (Ok(answer), _) => answer.series(),
        (Err(_), status) if matches!(status.as_u16(), 401 | 403) => {
            bail!("it answered {status}: put USER:PASSWORD@ in the URL, or a bearer token in {TOKEN_VARIABLE}")
        }
        (Err(_), status) => bail!("it answered {status} with something that is not the result of a range query"),
    }
}
