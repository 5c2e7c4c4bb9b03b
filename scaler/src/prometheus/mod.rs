//! Prometheus as the source of demand.

mod answer;
mod collector;
mod counters;
mod queries;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use preheat_core::{Span, Time};
use serde::{Deserialize, Serialize};
use url::Url;

use crate::http::{self, Login};

pub use self::answer::{Answer, Series};
pub(crate) use self::collector::collect;
pub use self::counters::scraped_demand;
pub use self::queries::{Preset, Queries};

const TIMEOUT: Duration = Duration::from_secs(60);
const LARGEST_ANSWER: u64 = 256 << 20;

/// Where demand comes from when no gateway of ours sees the calls.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PrometheusOptions {
    /// The server, without `/api/v1`.
    pub url: String,
    /// What it is asked.
    pub queries: Queries,
    /// The longest from a call's end until it shows.
    pub lag: Span,
    /// Who asks.
    pub login: Login,
    /// Certificates that its own must lead to, in place of the system's.
    pub ca_file: Option<PathBuf>,
    /// Sent with every query.
    pub headers: BTreeMap<String, String>,
}

impl PrometheusOptions {
    /// Asks for the calls of the last hour, and says what it finds.
    pub async fn probe(&self) -> Result<String> {
        let now = crate::wall_clock().floor(Span::SECOND);
        let found = self.range(self.queries.calls.clone(), now - Span::MINUTE * 60, now, Span::MINUTE).await?;
        let services = BTreeSet::from_iter(found.iter().filter_map(|series| series.metric.get("service")));
        ensure!(found.is_empty() || !services.is_empty(), "no series of `prometheus.calls` has a `service` label");
        let namespaces = BTreeSet::from_iter(found.iter().filter_map(|series| series.metric.get("namespace").cloned()));
        Ok(match (services.len(), Vec::from_iter(namespaces).join(", ")) {
            (0, _) => {
                "it has no calls for the last hour; if there were any, check `queries` and what is scraped".into()
            }
            (count, namespaces) if namespaces.is_empty() => format!("it has the calls of {count} service(s)"),
            (count, namespaces) => {
                format!("it has the calls of {count} service(s), in the namespace(s) {namespaces:.300}")
            }
        })
    }

    async fn range(&self, query: String, from: Time, until: Time, step: Span) -> Result<Vec<Series>> {
        let (options, url) =
            (self.clone(), Url::parse(&format!("{}/api/v1/query_range", self.url.trim_end_matches('/')))?);
        let shown = http::shown(&Url::parse(&self.url)?);
        let [start, end, step] =
            [from - Time::ZERO, until - Time::ZERO, step].map(|span| span.as_secs_f64().to_string());
        let ask = move || {
            let mut request = http::agent_trusting(&url, options.ca_file.as_deref())?.post(url.as_str());
            for (name, value) in options.headers.into_iter().chain(options.login.header()?) {
                request = request.header(name, value);
            }
            let request = request.config().timeout_global(Some(TIMEOUT)).build();
            let mut response = request.send_form([("query", query), ("start", start), ("end", end), ("step", step)])?;
            let body = response.body_mut().with_config().limit(LARGEST_ANSWER).read_to_vec()?;
            match (serde_json::from_slice::<Answer>(&body), response.status()) {
                (_, status) if matches!(status.as_u16(), 401 | 403) => {
                    bail!(
                        "it answered {status}: give [prometheus] a `token_file`, or a `username` and a `password_file`"
                    )
                }
                (Ok(answer), _) => answer.series(),
                (Err(_), status) => bail!("it answered {status} with something that is not the result of a query"),
            }
        };
        tokio::task::spawn_blocking(ask).await?.with_context(|| format!("cannot use Prometheus at {shown}"))
    }
}
