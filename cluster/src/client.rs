//! Single requests to the API server, each within a deadline.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use futures_util::{AsyncBufReadExt, Stream, StreamExt};
use kube::api::{Api, DeleteParams, DynamicObject, ListParams, LogParams, Patch, PatchParams, PostParams};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{Key, Kind, Object};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// Longer than a watch lasts.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(150);
/// What `kubectl get --show-managed-fields` shows as the writer.
const MANAGER: &str = "preheat";

/// How the cluster is reached, and how much of it is ours to look at.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Access {
    /// By default the pod's service account, `$KUBECONFIG` or `~/.kube/config`.
    pub kubeconfig: Option<PathBuf>,
    /// By default our own. `*` is all.
    pub namespaces: Vec<String>,
}

impl Access {
    /// One for each of its namespaces, so that work in one can fail by itself.
    pub fn by_namespace(&self) -> Vec<Self> {
        if self.namespaces.len() < 2 || self.namespaces.iter().any(|namespace| namespace == "*") {
            return vec![self.clone()];
        }
        self.namespaces.iter().map(|namespace| Self { namespaces: vec![namespace.clone()], ..self.clone() }).collect()
    }
}

/// A handle to the API server, cheap to clone.
#[derive(Clone)]
pub struct Cluster {
    client: Client,
    /// Evictions must not retry on 429: it means that a disruption budget refused.
    without_retries: Client,
    /// `None` means all namespaces.
    pub(crate) namespaces: Vec<Option<String>>,
}

/// Why a request failed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    /// The HTTP status, if the server answered.
    pub status: Option<u16>,
    pub(crate) message: String,
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

impl From<kube::Error> for Error {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self { status: Some(status.code), message: status.message.trim().to_owned() },
            other => {
                let cause = anyhow::Error::from(other).root_cause().to_string();
                Self { status: None, message: format!("cannot reach the API server: {cause}") }
            }
        }
    }
}

impl Cluster {
    /// Reads the credentials, and contacts nothing yet.
    pub async fn new(access: &Access) -> anyhow::Result<Self> {
        let mut config = match &access.kubeconfig {
            Some(path) => {
                let file = Kubeconfig::read_from(path).with_context(|| format!("cannot use {}", path.display()))?;
                Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await?
            }
            None => Config::infer()
                .await
                .ok()
                .context("there is no cluster to use: run in a pod, or set `kubernetes.kubeconfig` or $KUBECONFIG")?,
        };
        (config.connect_timeout, config.read_timeout) = (Some(REQUEST_TIMEOUT), Some(SILENCE_TIMEOUT));
        let mut namespaces = Vec::from_iter(access.namespaces.iter().cloned().map(Some));
        namespaces.sort();
        namespaces.dedup();
        if access.namespaces.iter().any(|namespace| namespace == "*") {
            namespaces = vec![None];
        } else if namespaces.is_empty() {
            namespaces.push(Some(config.default_namespace.clone()));
        }
        let mut hasty = config.clone();
        hasty.default_retry = false;
        Ok(Self { client: config.try_into()?, without_retries: hasty.try_into()?, namespaces })
    }

    /// The pod's, or that of the kubeconfig's context.
    pub fn own_namespace(&self) -> &str {
        self.client.default_namespace()
    }

    /// The same cluster, looking at this namespace alone.
    pub fn within(&self, namespace: &str) -> Self {
        Self { namespaces: vec![Some(namespace.to_owned())], ..self.clone() }
    }

    /// The same cluster, looking at all of it.
    pub fn everywhere(&self) -> Self {
        Self { namespaces: vec![None], ..self.clone() }
    }

    /// Whether it looks at this namespace.
    pub fn covers(&self, namespace: &str) -> bool {
        self.namespaces.iter().any(|own| own.as_ref().is_none_or(|own| own == namespace))
    }

    pub(crate) fn api(&self, kind: Kind, namespace: Option<&str>) -> Api<DynamicObject> {
        match namespace {
            Some(namespace) => Api::namespaced_with(self.client.clone(), namespace, &kind.resource()),
            None => Api::all_with(self.client.clone(), &kind.resource()),
        }
    }

    /// The API server's.
    pub async fn version(&self) -> Result<String, Error> {
        Ok(in_time(self.client.apiserver_version()).await?.git_version)
    }

    /// Nothing if it does not exist.
    pub async fn get(&self, kind: Kind, key: &Key) -> Result<Option<Object>, Error> {
        Ok(in_time(self.api(kind, Some(&key.namespace)).get_opt(&key.name)).await?.map(Object::from))
    }

    /// Those in our namespaces that match a label selector.
    pub async fn list(&self, kind: Kind, labels: &str) -> Result<Vec<Object>, Error> {
        let mut objects = Vec::new();
        for namespace in &self.namespaces {
            let mut page = ListParams::default().labels(labels).limit(500);
            loop {
                let found = in_time(self.api(kind, namespace.as_deref()).list(&page)).await?;
                objects.extend(found.items.into_iter().map(Object::from));
                page.continue_token = found.metadata.continue_.filter(|token| !token.is_empty());
                if page.continue_token.is_none() {
                    break;
                }
            }
        }
        Ok(objects)
    }

    /// Makes an object, or with a `resourceVersion` replaces that one.
    pub async fn put(&self, kind: Kind, namespace: &str, mut manifest: Value) -> Result<Object, Error> {
        (manifest["apiVersion"], manifest["kind"]) = (kind.resource().api_version.into(), kind.name.into());
        let object: DynamicObject = serde_json::from_value(manifest).map_err(kube::Error::SerdeError)?;
        let (api, how) =
            (self.api(kind, Some(namespace)), PostParams { dry_run: false, field_manager: Some(MANAGER.into()) });
        let written = match (&object.metadata.resource_version, &object.metadata.name) {
            (Some(_), Some(name)) => in_time(api.replace(name, &how, &object)).await,
            _ => in_time(api.create(&how, &object)).await,
        };
        written.map(Object::from)
    }

    /// Asks whether the object would be admitted, and makes nothing.
    pub async fn dry_run(&self, kind: Kind, namespace: &str, mut manifest: Value) -> Result<(), Error> {
        (manifest["apiVersion"], manifest["kind"]) = (kind.resource().api_version.into(), kind.name.into());
        let object: DynamicObject = serde_json::from_value(manifest).map_err(kube::Error::SerdeError)?;
        let how = PostParams { dry_run: true, field_manager: Some(MANAGER.into()) };
        in_time(self.api(kind, Some(namespace)).create(&how, &object)).await.map(drop)
    }

    /// Sends a merge patch.
    pub async fn merge(&self, kind: Kind, key: &Key, patch: Value) -> Result<Object, Error> {
        let api = self.api(kind, Some(&key.namespace));
        in_time(api.patch(&key.name, &by_us(), &Patch::Merge(patch))).await.map(Object::from)
    }

    /// Sets a Deployment's replicas through its scale subresource, and returns its version then.
    pub async fn scale(&self, key: &Key, replicas: u32) -> Result<u64, Error> {
        self.scale_kind(Kind::DEPLOYMENT, key, replicas).await
    }

    /// The same for any kind that has that subresource.
    pub async fn scale_kind(&self, kind: Kind, key: &Key, replicas: u32) -> Result<u64, Error> {
        let (api, patch) = (self.api(kind, Some(&key.namespace)), json!({ "spec": { "replicas": replicas } }));
        Ok(Object::from(in_time(api.patch_subresource("scale", &key.name, &by_us(), &Patch::Merge(patch))).await?)
            .version)
    }

    /// Gives a pod its node, and these annotations with it.
    pub async fn bind(&self, pod: &Key, uid: &str, node: &str, annotations: Value) -> Result<(), Error> {
        let metadata = json!({ "name": pod.name, "uid": uid, "annotations": annotations });
        let target = json!({ "apiVersion": "v1", "kind": "Node", "name": node });
        self.post(
            pod,
            "binding",
            json!({ "apiVersion": "v1", "kind": "Binding", "metadata": metadata, "target": target }),
        )
        .await
    }

    /// Asks for a pod to go, or only whether it could. A disruption budget refuses with 429.
    pub async fn evict(&self, pod: &Key, uid: &str, is_trial: bool) -> Result<(), Error> {
        let options = json!({ "preconditions": { "uid": uid }, "dryRun": Vec::from_iter(is_trial.then_some("All")) });
        let metadata = json!({ "name": pod.name, "namespace": pod.namespace });
        let eviction =
            json!({ "apiVersion": "policy/v1", "kind": "Eviction", "metadata": metadata, "deleteOptions": options });
        self.post(pod, "eviction", eviction).await
    }

    async fn post(&self, pod: &Key, subresource: &str, body: Value) -> Result<(), Error> {
        let pods = kube::core::Request::new(self.api(Kind::POD, Some(&pod.namespace)).resource_url());
        let request = pods.create_subresource(subresource, &pod.name, &PostParams::default(), body.to_string().into());
        in_time(self.without_retries.request_text(request.map_err(kube::Error::BuildRequest)?)).await.map(drop)
    }

    /// Deletes it, and then what it owns.
    pub async fn delete(&self, kind: Kind, key: &Key) -> Result<(), Error> {
        in_time(self.api(kind, Some(&key.namespace)).delete(&key.name, &DeleteParams::background())).await.map(drop)
    }

    /// A container's lines, each after its time and a space.
    pub async fn logs(
        &self,
        pod: &Key,
        container: &str,
        tail: Option<i64>,
        follow: bool,
    ) -> Result<impl Stream<Item = String> + use<>, Error> {
        let container = Some(container.to_owned());
        let wanted = LogParams { container, follow, tail_lines: tail, timestamps: true, ..LogParams::default() };
        let pods = kube::core::Request::new(self.api(Kind::POD, Some(&pod.namespace)).resource_url());
        let request = pods.logs(&pod.name, &wanted).map_err(kube::Error::BuildRequest)?;
        let lines = in_time(self.client.request_stream(request)).await?.lines();
        let is_readable = |line: &std::io::Result<String>| {
            std::future::ready(line.as_ref().err().is_none_or(|error| error.kind() == std::io::ErrorKind::InvalidData))
        };
        Ok(lines.take_while(is_readable).filter_map(|line| std::future::ready(line.ok())))
    }
}

fn by_us() -> PatchParams {
    PatchParams { field_manager: Some(MANAGER.into()), ..PatchParams::default() }
}

async fn in_time<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T, Error> {
    let late = |_| Error { status: None, message: format!("the API server did not answer in {REQUEST_TIMEOUT:?}") };
    Ok(tokio::time::timeout(REQUEST_TIMEOUT, request).await.map_err(late)??)
}
