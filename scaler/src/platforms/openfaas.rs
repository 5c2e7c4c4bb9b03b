//! Raises replicas through the scale route of an OpenFaaS gateway or provider.
//!
//! That route sets a count and not a floor. So a count is lowered only while it is still the one that we set,
//! and never to zero, which is left to the platform.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use preheat_core::{Floor, Slots, Span, Time};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};
use url::Url;

use super::{OPT_IN_LABEL, our_settings};
use crate::board::{Board, Platform, Service};
use crate::http::{self, Login};
use crate::wall_clock;

const TIMEOUT: Duration = Duration::from_secs(10);
const LARGEST_ANSWER: u64 = 64 << 20;
const SHORTEST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Span = Span::from_secs(5);
/// After so many requests in a row without effect, the count is taken to be refused, and asked for seldom.
const MOST_UNHEEDED: u32 = 3;
const REFUSED_PAUSE: Span = Span::MINUTE;
const EDITIONS: &str = "The Community Edition allows only 1 to 5 replicas: annotate it with com.preheat.max=5.";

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

pub(crate) struct Provider {
    options: OpenFaasOptions,
    /// By name and namespace.
    raised: HashMap<(String, String), Raised>,
    known: BTreeMap<Arc<str>, Service>,
}

#[derive(Clone, Default)]
struct Raised {
    from: u32,
    to: u32,
    asked_at: Time,
    unheeded: u32,
    refusal: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Listed {
    name: String,
    namespace: String,
    replicas: u32,
    available_replicas: u32,
    labels: Option<BTreeMap<String, String>>,
    annotations: Option<BTreeMap<String, String>>,
    env_vars: Option<BTreeMap<String, String>>,
}

impl Listed {
    /// At least one, since going to zero is the platform's business.
    fn min(&self) -> u32 {
        self.labels
            .as_ref()
            .and_then(|labels| labels.get("com.openfaas.scale.min")?.trim().parse().ok())
            .unwrap_or(1)
            .max(1)
    }
}

impl Provider {
    pub(crate) fn new(options: OpenFaasOptions) -> Self {
        Self { options, raised: HashMap::new(), known: BTreeMap::new() }
    }

    /// Never returns.
    pub(crate) async fn steer(&mut self, board: &Board, slots: Slots) {
        let mut plans = board.subscribe();
        loop {
            let (next, trouble) = match self.pass(board).await {
                Ok(passed) => passed,
                Err(error) => (Time::NEVER, Some(format!("{error:#}"))),
            };
            board.describe(Platform::OpenFaas, self.known.clone(), trouble);
            sleep(SHORTEST_PAUSE).await;
            let _ = timeout((next - wall_clock()).min(LONGEST_PAUSE).min(slots.length).into(), plans.changed()).await;
        }
    }

    /// What we have raised is known only to this process, so it is undone before that ends.
    pub(crate) async fn restore(&mut self) {
        let restoring = async {
            for function in self.list().await.unwrap_or_default() {
                self.settle(&function, 0, wall_clock()).await;
            }
        };
        let _ = timeout(TIMEOUT, restoring).await;
    }

    /// Returns when a floor next changes, and what is wrong.
    async fn pass(&mut self, board: &Board) -> Result<(Time, Option<String>)> {
        let (listed, now, mut next) = (self.list().await?, wall_clock(), Time::NEVER);
        self.raised.retain(|(name, namespace), _| {
            listed.iter().any(|found| (&found.name, &found.namespace) == (name, namespace))
        });
        let (mut known, mut unmatched) = (BTreeMap::new(), board.fronted());
        for function in listed {
            let (none, whole_name) = (BTreeMap::new(), format!("{}.{}", function.name, function.namespace));
            let [labels, annotations, variables] = [&function.labels, &function.annotations, &function.env_vars]
                .map(|given| given.as_ref().unwrap_or(&none));
            let names = [Some(whole_name.trim_end_matches('.')), Some(&*function.name).filter(|_| !board.is_sidecar())];
            unmatched.retain(|floor| matches!(floor, Floor::OpenFaas(name) if !names.contains(&Some(name))));
            let admit = |name: &str| {
                board.admit(Platform::OpenFaas, name, labels.get(OPT_IN_LABEL).map(String::as_str), Span::ZERO)
            };
            let Some((name, mut service)) = names.into_iter().flatten().find_map(admit) else {
                self.settle(&function, 0, now).await;
                continue;
            };
            let own = [("concurrency", variables.get("max_inflight")), ("max", labels.get("com.openfaas.scale.max"))];
            service.adjust(
                own.into_iter().filter_map(|(name, text)| Some((name, text?))).chain(our_settings(annotations)),
            );
            let (floor, changes) = board.floor(&name, &service, now);
            let key = (function.name.clone(), function.namespace.clone());
            service.floor = floor.or(self.known.get(&name).map(|earlier| earlier.floor)).unwrap_or(0);
            self.settle(&function, service.floor, now).await;
            service.ready = function.available_replicas;
            self.raised
                .get(&key)
                .and_then(|raised| raised.refusal.as_ref())
                .into_iter()
                .for_each(|refusal| service.note(refusal));
            if let min @ 2.. = function.min()
                && board.is_planned(&name, now)
            {
                service.note(&format!("It is pre-warmed now. To get the saving, remove com.openfaas.scale.min={min}."));
            }
            next = next.min(changes);
            known.insert(name, service);
        }
        self.known = known;
        let missing =
            unmatched.into_iter().filter_map(|floor| if let Floor::OpenFaas(name) = floor { Some(name) } else { None });
        Ok((next, missing.min().map(|name| format!("OpenFaaS has no function {name}"))))
    }

    async fn settle(&mut self, function: &Listed, floor: u32, now: Time) {
        let (key, replicas) = ((function.name.clone(), function.namespace.clone()), function.replicas);
        let earlier = self.raised.remove(&key);
        if floor > replicas {
            let mut raised = earlier.unwrap_or(Raised { from: replicas, ..Raised::default() });
            let pause = if raised.refusal.is_some() { REFUSED_PAUSE } else { Span::SECOND };
            if now >= raised.asked_at + pause {
                (raised.to, raised.asked_at, raised.unheeded) = (floor, now, raised.unheeded + 1);
                // A stop may come before the answer, and `restore` must then know of it.
                self.raised.insert(key.clone(), raised.clone());
                let unheeded = format!("OpenFaaS keeps it at {replicas} when asked for {floor}. {EDITIONS}");
                let refusal = self.scale(&key, floor).await.err().map(|error| format!("{error:#}"));
                raised.refusal = refusal.or((raised.unheeded > MOST_UNHEEDED).then_some(unheeded));
                raised.refusal.iter().for_each(|refusal| tracing::warn!("{}: {refusal}", function.name));
            }
            self.raised.insert(key, raised);
        } else if let Some(Raised { from, to, .. }) =
            earlier.filter(|raised| replicas == raised.to || raised.refusal.is_some())
        {
            let lowered = floor.max(from).max(function.min());
            let has_failed = lowered < replicas && self.scale(&key, lowered).await.is_err();
            if floor > from || has_failed {
                self.raised
                    .insert(key, Raised { from, to: if has_failed { to } else { lowered }, ..Raised::default() });
            }
        }
    }

    async fn list(&self) -> Result<Vec<Listed>> {
        let (usual, mut all) = ([String::new()], Vec::new());
        for namespace in if self.options.namespaces.is_empty() { &usual[..] } else { &self.options.namespaces } {
            let body = self.send(&["functions"], namespace, None).await?;
            all.extend(serde_json::from_str::<Vec<Listed>>(&body).context("OpenFaaS sent no list of functions")?);
        }
        Ok(all)
    }

    async fn scale(&self, (name, namespace): &(String, String), replicas: u32) -> Result<()> {
        let body = json!({ "serviceName": name, "namespace": namespace, "replicas": replicas });
        self.send(&["scale-function", name], namespace, Some(body)).await?;
        tracing::info!("{name}: asked OpenFaaS for {replicas} replica(s)");
        Ok(())
    }

    async fn send(&self, route: &[&str], namespace: &str, body: Option<Value>) -> Result<String> {
        let (mut url, login) = (Url::parse(&self.options.url)?, self.options.login.clone());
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
            let text = response.body_mut().with_config().limit(LARGEST_ANSWER).lossy_utf8(true).read_to_string()?;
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

/// The Community Edition's gateway takes any count and keeps to five, and its provider refuses.
#[cfg(test)]
#[tokio::test]
async fn a_count_that_an_edition_refuses_is_told_with_the_cause() {
    use axum::http::StatusCode;
    use axum::routing::post;
    let routes = axum::Router::new()
        .route("/system/scale-function/capped", post(StatusCode::ACCEPTED))
        .route("/system/scale-function/refused", post((StatusCode::BAD_REQUEST, "too many")));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, routes).into_future());
    let mut provider = Provider::new(OpenFaasOptions { url, login: Login::Anonymous, namespaces: Vec::new() });
    for (name, cause) in
        [("capped", "keeps it at 5 when asked for 8"), ("refused", r#"refuses 8 replicas with "too many""#)]
    {
        for second in 1..10 {
            provider
                .settle(
                    &Listed { name: name.into(), replicas: 5, ..Listed::default() },
                    8,
                    Time::ZERO + Span::SECOND * second,
                )
                .await;
        }
        let Raised { refusal, unheeded, .. } = &provider.raised[&(name.into(), String::new())];
        assert!(
            refusal.as_ref().is_some_and(|text| text.contains(cause) && text.ends_with(EDITIONS)) && *unheeded <= 4,
            "{refusal:?}"
        );
    }
}

#[cfg(test)]
#[tokio::test]
async fn a_count_is_restored_though_the_stop_came_before_its_answer() {
    let (tell, mut asked) = tokio::sync::mpsc::unbounded_channel();
    let scale = async move |body: String| {
        let body: Value = body.parse().unwrap();
        tell.send(body["replicas"].as_u64()).unwrap();
        if body["replicas"] == 8 {
            std::future::pending::<()>().await;
        }
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(scale)).into_future());
    let mut provider = Provider::new(OpenFaasOptions { url, login: Login::Anonymous, namespaces: Vec::new() });
    let [before, after] = [2, 8].map(|replicas| Listed { name: "f".into(), replicas, ..Listed::default() });
    tokio::select! {
        () = provider.settle(&before, 8, wall_clock()) => panic!("it was not answered"),
        count = asked.recv() => assert_eq!(count, Some(Some(8))),
    }
    provider.settle(&after, 0, wall_clock()).await;
    assert_eq!(asked.try_recv(), Ok(Some(2)));
}
