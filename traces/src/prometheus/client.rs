//! A client for servers that have Prometheus' query API.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration as StdDuration;

use anyhow::{Context, Result, bail};
use preheat_common::http;
use preheat_core::{Duration, Time};
use ureq::{Agent, RequestBuilder};
use url::Url;

use super::{Answer, Series};

const TIMEOUT: StdDuration = StdDuration::from_secs(180);
const MAX_ANSWER_BYTES: u64 = 256 << 20;

/// A server's address and credentials. Queries share a connection, so most load balancers send them all to one replica.
#[derive(Clone)]
pub struct Client {
    url: Url,
    agent: Agent,
    headers: BTreeMap<String, String>,
    timeout: StdDuration,
    login_advice: &'static str,
}

impl Client {
    /// `login_advice` tells the user how to give credentials, if the server asks for them.
    pub fn new(
        url: Url,
        ca_file: Option<&Path>,
        headers: impl IntoIterator<Item = (String, String)>,
        login_advice: &'static str,
    ) -> Result<Self> {
        let headers = headers.into_iter().map(|(name, value)| (name.to_ascii_lowercase(), value)).collect();
        Ok(Self { agent: http::agent_trusting(&url, ca_file)?, url, headers, timeout: TIMEOUT, login_advice })
    }

    /// Sets how long each query may take.
    pub fn with_timeout(self, timeout: StdDuration) -> Self {
        Self { timeout, ..self }
    }

    /// Evaluates a query at every `step` from `from` to `until`. An incomplete answer is a
    /// [`PartialResponse`](super::PartialResponse) error.
    pub fn range(&self, query: &str, from: Time, until: Time, step: Duration) -> Result<Vec<Series>> {
        let mut url = self.url.clone();
        let prefix = self.url.path().split("/api/v1/").next().unwrap_or_default();
        url.set_path(&format!("{}/api/v1/query_range", prefix.trim_end_matches('/').trim_end_matches("/api/v1")));
        url.set_query(None);
        let [start, end, step] =
            [from - Time::ZERO, until - Time::ZERO, step].map(|duration| duration.as_secs_f64().to_string());
        let form = [("query", query), ("start", &start), ("end", &end), ("step", &step)];
        let mut response = self.prepare(self.agent.post(url.as_str())).send_form(form)?;
        // Some proxies in front of Prometheus let only GET through.
        if matches!(response.status().as_u16(), 403 | 404 | 405 | 501) {
            response = self.prepare(self.agent.get(url.as_str())).query_pairs(form).call()?;
        }
        self.read(response)
    }

    /// Fetches the client's URL as it is, for a URL that already holds a whole range query.
    pub fn get(&self) -> Result<Vec<Series>> {
        self.read(self.prepare(self.agent.get(self.url.as_str())).call()?)
    }

    fn prepare<B>(&self, request: RequestBuilder<B>) -> RequestBuilder<B> {
        let request = self.headers.iter().fold(request, |request, (name, value)| request.header(name, value));
        request.config().timeout_global(Some(self.timeout)).build()
    }

    fn read(&self, mut response: ureq::http::Response<ureq::Body>) -> Result<Vec<Series>> {
        let status = response.status();
        if matches!(status.as_u16(), 401 | 403) {
            bail!("it answered {status}: {}", self.login_advice);
        }
        let body = response.body_mut().with_config().limit(MAX_ANSWER_BYTES).read_to_vec()?;
        let answer = serde_json::from_slice::<Answer>(&body).ok();
        answer
            .with_context(|| format!("it answered {status} with something that is not the result of a range query"))?
            .series()
    }
}
