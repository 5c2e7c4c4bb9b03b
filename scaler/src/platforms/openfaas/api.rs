//! Requests to an OpenFaaS gateway or provider, and what it says of a function.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use preheat_common::http::{self, Login};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use url::Url;

pub(super) const TIMEOUT: Duration = Duration::from_secs(10);
pub(super) const EDITIONS: &str =
    "The Community Edition allows only 1 to 5 replicas: annotate it with com.preheat.max=5.";
const MAX_ANSWER: u64 = 64 << 20;
/// What OpenFaaS assumes for `com.openfaas.scale.target` and `target-proportion`.
const DEFAULT_TARGET: f64 = 50.0;
const DEFAULT_PROPORTION: f64 = 0.9;

/// Where OpenFaaS is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OpenFaasOptions {
    /// Its gateway or its provider.
    pub url: String,
    /// Its administrator.
    pub login: Login,
    /// Those that are looked at. By default its usual one.
    pub namespaces: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Listed {
    pub(super) name: String,
    pub(super) namespace: String,
    pub(super) replicas: u32,
    pub(super) available_replicas: u32,
    pub(super) labels: Option<BTreeMap<String, String>>,
    pub(super) annotations: Option<BTreeMap<String, String>>,
    /// faas-netes never lists these.
    pub(super) env_vars: Option<BTreeMap<String, String>>,
}

impl Listed {
    pub(super) fn key(&self) -> (String, String) {
        (self.name.clone(), self.namespace.clone())
    }

    fn scale_label(&self, name: &str) -> Option<&str> {
        Some(self.labels.as_ref()?.get(&format!("com.openfaas.scale.{name}"))?.trim())
    }

    /// At least one, since going to zero is the platform's business.
    pub(super) fn min(&self) -> u32 {
        self.scale_label("min").and_then(|text| text.parse().ok()).unwrap_or(1).max(1)
    }

    /// If it is scaled by calls at once: how many a replica is meant for, and the percentage of that which is aimed at.
    pub(super) fn capacity(&self) -> Option<(u32, f64)> {
        self.scale_label("type").filter(|kind| ["capacity", "queue"].contains(&&*kind.to_ascii_lowercase()))?;
        let number = |name: &str| {
            self.scale_label(name)?.parse().ok().filter(|number: &f64| number.is_finite() && *number > 0.0)
        };
        let target = number("target").unwrap_or(DEFAULT_TARGET).max(1.0);
        Some((target as u32, number("target-proportion").unwrap_or(DEFAULT_PROPORTION) * 100.0))
    }
}

impl OpenFaasOptions {
    /// The functions of the namespaces that answer, and the first failure. It is an error only if none answers.
    pub(super) async fn list(&self) -> Result<(Vec<Listed>, Option<anyhow::Error>)> {
        let (usual, mut all, mut failure) = ([String::new()], None::<Vec<Listed>>, None);
        for namespace in if self.namespaces.is_empty() { &usual[..] } else { &self.namespaces } {
            let parse = |body: String| serde_json::from_str(&body).context("OpenFaaS sent no list of functions");
            match self.send(&["functions"], namespace, None).await.and_then::<Vec<Listed>, _>(parse) {
                Ok(listed) => all.get_or_insert_default().extend(listed),
                Err(error) if namespace.is_empty() => failure = Some(error),
                Err(error) => failure = failure.or(Some(error.context(format!("cannot list {namespace}")))),
            }
        }
        match (all, failure) {
            (None, Some(error)) => Err(error),
            (all, failure) => Ok((all.unwrap_or_default(), failure)),
        }
    }

    pub(super) async fn scale(&self, (name, namespace): &(String, String), replicas: u32) -> Result<()> {
        let body = json!({ "serviceName": name, "namespace": namespace, "replicas": replicas });
        self.send(&["scale-function", name], namespace, Some(body)).await?;
        tracing::info!("{name}: asked OpenFaaS for {replicas} replica(s)");
        Ok(())
    }

    async fn send(&self, route: &[&str], namespace: &str, body: Option<Value>) -> Result<String> {
        let (mut url, login) = (Url::parse(&self.url)?, self.login.clone());
        let shown = http::shown(&url);
        url.path_segments_mut().ok().context("expected an http URL")?.pop_if_empty().push("system").extend(route);
        if !namespace.is_empty() {
            url.query_pairs_mut().append_pair("namespace", namespace);
        }
        let send = move || {
            let request =
                ureq::http::Request::builder().method(if body.is_some() { "POST" } else { "GET" }).uri(url.as_str());
            let request =
                login.header()?.into_iter().fold(request, |request, (name, value)| request.header(name, value));
            let (agent, text) = (http::agent(&url), body.as_ref().map(Value::to_string).unwrap_or_default());
            let mut response =
                agent.run(agent.configure_request(request.body(text)?).timeout_global(Some(TIMEOUT)).build())?;
            let text = response.body_mut().with_config().limit(MAX_ANSWER).lossy_utf8(true).read_to_string()?;
            match (response.status(), body) {
                (status, _) if status.is_success() => Ok(text),
                (status, _) if matches!(status.as_u16(), 401 | 403) => {
                    bail!("it answered {status}: check `openfaas.password_file`")
                }
                (status, Some(body)) if status.as_u16() == 400 => {
                    bail!("it refuses {} replicas with {:.200?}. {EDITIONS}", body["replicas"], text.trim())
                }
                (status, _) => bail!("it answered {status} with {:.200?}", text.trim()),
            }
        };
        tokio::task::spawn_blocking(send).await?.with_context(|| format!("cannot use OpenFaaS at {shown}"))
    }
}
