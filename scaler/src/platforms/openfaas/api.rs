//! Requests to an OpenFaaS gateway or provider, and the function status that it returns.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use preheat_common::http::{self};
use preheat_core::quoted;
use serde::Deserialize;
use serde_json::{Value, json};
use url::Url;

use crate::OpenFaasOptions;
use crate::platforms::number;

pub(super) const TIMEOUT: Duration = Duration::from_secs(10);
pub(super) const EDITION_LIMIT_HINT: &str =
    "The Community Edition allows only 1 to 5 replicas: annotate the function with com.preheat.max=5.";
const MAX_RESPONSE_BYTES: u64 = 64 << 20;
/// OpenFaaS's defaults for `com.openfaas.scale.target` and `target-proportion`.
const DEFAULT_TARGET: f64 = 50.0;
const DEFAULT_PROPORTION: f64 = 0.9;
const DEFAULT_ZERO_DURATION: preheat_core::Duration = preheat_core::Duration::from_secs(900);

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct FunctionStatus {
    pub(super) name: String,
    pub(super) namespace: String,
    pub(super) replicas: u32,
    pub(super) available_replicas: u32,
    pub(super) labels: Option<BTreeMap<String, String>>,
    pub(super) annotations: Option<BTreeMap<String, String>>,
    /// faas-netes never lists environment variables.
    pub(super) env_vars: Option<BTreeMap<String, String>>,
}

impl FunctionStatus {
    pub(super) fn key(&self) -> (String, String) {
        (self.name.clone(), self.namespace.clone())
    }

    fn scale_label(&self, name: &str) -> Option<&str> {
        Some(self.labels.as_ref()?.get(&format!("com.openfaas.scale.{name}"))?.trim())
    }

    /// Returns the function's minimum replicas. The result is at least one, since scaling to zero is left to OpenFaaS.
    pub(super) fn min(&self) -> u32 {
        self.scale_label("min").and_then(|text| text.parse().ok()).unwrap_or(1).max(1)
    }

    /// Returns how long the function must be idle before OpenFaaS scales it to zero, if it ever does.
    pub(super) fn zero_duration(&self) -> Option<preheat_core::Duration> {
        self.scale_label("zero").filter(|zero| zero.eq_ignore_ascii_case("true") || *zero == "1")?;
        Some(self.scale_label("zero-duration").and_then(|text| text.parse().ok()).unwrap_or(DEFAULT_ZERO_DURATION))
    }

    /// If the function is scaled by concurrent calls, returns how many a replica is meant for, and the target
    /// utilization as a percentage.
    pub(super) fn capacity(&self) -> Option<(u32, f64)> {
        self.scale_label("type").filter(|kind| ["capacity", "queue"].contains(&&*kind.to_ascii_lowercase()))?;
        let target = number(self.scale_label("target")).unwrap_or(DEFAULT_TARGET).max(1.0);
        Some((target as u32, number(self.scale_label("target-proportion")).unwrap_or(DEFAULT_PROPORTION) * 100.0))
    }
}

impl OpenFaasOptions {
    /// Returns the functions of the namespaces that answer, and the first failure. Fails only if no namespace answers.
    pub(super) async fn list(&self) -> Result<(Vec<FunctionStatus>, Option<anyhow::Error>)> {
        let (default_namespace, mut all, mut failure) = ([String::new()], None::<Vec<FunctionStatus>>, None);
        for namespace in if self.namespaces.is_empty() { &default_namespace[..] } else { &self.namespaces } {
            let parse = |body: String| {
                serde_json::from_str(&body).context("the answer from OpenFaaS is not a list of functions")
            };
            match self.send(&["functions"], namespace, None).await.and_then::<Vec<FunctionStatus>, _>(parse) {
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
        tracing::info!("{name}: asked OpenFaaS to set the replica count to {replicas}");
        Ok(())
    }

    async fn send(&self, route: &[&str], namespace: &str, body: Option<Value>) -> Result<String> {
        let (mut url, login) = (Url::parse(&self.url)?, self.login.clone());
        let shown = http::display_url(&url);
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
            let text = response.body_mut().with_config().limit(MAX_RESPONSE_BYTES).lossy_utf8(true).read_to_string()?;
            match (response.status(), body) {
                (status, _) if status.is_success() => Ok(text),
                (status, _) if matches!(status.as_u16(), 401 | 403) => {
                    bail!("it answered {status}: check `openfaas.password_file`")
                }
                (status, Some(body)) if status.as_u16() == 400 => {
                    bail!(
                        "it refused a replica count of {} with {}. {EDITION_LIMIT_HINT}",
                        body["replicas"],
                        quoted(text.trim())
                    )
                }
                (status, _) => bail!("it answered {status} with {}", quoted(text.trim())),
            }
        };
        tokio::task::spawn_blocking(send).await?.with_context(|| format!("cannot use OpenFaaS at {shown}"))
    }
}
