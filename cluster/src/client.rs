//! Single requests to the API server, each within a deadline.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use futures_util::{AsyncBufReadExt, Stream, StreamExt};
use k8s_openapi::api::core::v1::{Binding, ObjectReference, Pod};
use k8s_openapi::api::policy::v1::Eviction;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{DeleteOptions, Preconditions};
use kube::api::{Api, DeleteParams, ListParams, LogParams, ObjectMeta, Patch, PatchParams, PostParams};
use kube::client::retry::RetryPolicy;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config, ResourceExt};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{Key, Object, Scope, connection};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// The field manager, which `kubectl get --show-managed-fields` shows as the writer.
const FIELD_MANAGER: &str = "preheat";

/// How to reach the cluster, and which namespaces to use.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Access {
    /// The kubeconfig file. The default is the pod's service account, `$KUBECONFIG` or `~/.kube/config`.
    pub kubeconfig: Option<PathBuf>,
    /// The namespaces to use. The default is the program's own namespace, and `*` means all namespaces.
    pub namespaces: Vec<String>,
}

impl Access {
    /// Returns one `Access` for each namespace, so that a failure in one namespace does not affect the others.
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
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    /// The HTTP status, if the server answered.
    pub status: Option<u16>,
    pub(crate) message: String,
}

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
    /// Reads the credentials, without contacting the API server.
    pub async fn new(access: &Access) -> anyhow::Result<Self> {
        let config = match &access.kubeconfig {
            Some(path) => {
                let file = Kubeconfig::read_from(path).with_context(|| format!("cannot use {}", path.display()))?;
                Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await?
            }
            None => Config::infer()
                .await
                .ok()
                .context("there is no cluster to use: run in a pod, or set `kubernetes.kubeconfig` or $KUBECONFIG")?,
        };
        let mut namespaces = Vec::from_iter(access.namespaces.iter().cloned().map(Some));
        namespaces.sort();
        namespaces.dedup();
        if access.namespaces.iter().any(|namespace| namespace == "*") {
            namespaces = vec![None];
        } else if namespaces.is_empty() {
            namespaces.push(Some(config.default_namespace.clone()));
        }
        let client = connection::client(&config, Some(RetryPolicy::server_retry()))?;
        Ok(Self { client, without_retries: connection::client(&config, None)?, namespaces })
    }

    /// Returns the pod's namespace, or the namespace of the kubeconfig's context.
    pub fn own_namespace(&self) -> &str {
        self.client.default_namespace()
    }

    /// Returns a handle that covers only this namespace.
    pub fn within(&self, namespace: &str) -> Self {
        Self { namespaces: vec![Some(namespace.to_owned())], ..self.clone() }
    }

    /// Returns a handle that covers all namespaces.
    pub fn everywhere(&self) -> Self {
        Self { namespaces: vec![None], ..self.clone() }
    }

    /// Whether this handle covers the namespace.
    pub fn covers(&self, namespace: &str) -> bool {
        self.namespaces.iter().any(|own| own.as_ref().is_none_or(|own| own == namespace))
    }

    pub(crate) fn api<K: Object>(&self, namespace: Option<&str>) -> Api<K> {
        K::Scope::api(self.client.clone(), namespace)
    }

    /// Returns the API server's version.
    pub async fn version(&self) -> Result<String, Error> {
        Ok(with_timeout(self.client.apiserver_version()).await?.git_version)
    }

    /// Returns `None` if the object does not exist.
    pub async fn get<K: Object>(&self, key: &Key) -> Result<Option<K>, Error> {
        with_timeout(self.api(Some(&key.namespace)).get_opt(&key.name)).await
    }

    /// Lists the objects in the covered namespaces that match a label selector.
    pub async fn list<K: Object>(&self, labels: &str) -> Result<Vec<K>, Error> {
        let mut objects = Vec::new();
        for namespace in &self.namespaces {
            let mut page = ListParams::default().labels(labels).limit(500);
            loop {
                let found = with_timeout(self.api(namespace.as_deref()).list(&page)).await?;
                objects.extend(found.items);
                page.continue_token = found.metadata.continue_.filter(|token| !token.is_empty());
                if page.continue_token.is_none() {
                    break;
                }
            }
        }
        Ok(objects)
    }

    /// Creates an object, or replaces the stored version if the object has a `resourceVersion`.
    pub async fn put<K: Object + Serialize>(&self, namespace: &str, object: &K) -> Result<K, Error> {
        let (api, params) =
            (self.api(Some(namespace)), PostParams { dry_run: false, field_manager: Some(FIELD_MANAGER.into()) });
        match object.resource_version() {
            Some(_) => with_timeout(api.replace(&object.name_any(), &params, object)).await,
            None => with_timeout(api.create(&params, object)).await,
        }
    }

    /// Asks whether the pod would be admitted, without creating it.
    pub async fn dry_run(&self, namespace: &str, pod: &Pod) -> Result<(), Error> {
        let params = PostParams { dry_run: true, field_manager: Some(FIELD_MANAGER.into()) };
        with_timeout(self.api(Some(namespace)).create(&params, pod)).await.map(drop)
    }

    /// Sends a merge patch, and returns the object's new revision.
    pub async fn merge<K: Object>(&self, key: &Key, patch: Value) -> Result<u64, Error> {
        let api = self.api::<K>(Some(&key.namespace));
        Ok(with_timeout(api.patch(&key.name, &patch_params(), &Patch::Merge(patch))).await?.revision())
    }

    /// Sets the replicas through the scale subresource, and returns the object's new revision.
    pub async fn scale<K: Object>(&self, key: &Key, replicas: u32) -> Result<u64, Error> {
        let (api, patch) = (self.api::<K>(Some(&key.namespace)), json!({ "spec": { "replicas": replicas } }));
        let scale = with_timeout(api.patch_scale(&key.name, &patch_params(), &Patch::Merge(patch))).await?;
        Ok(scale.metadata.resource_version.and_then(|version| version.parse().ok()).unwrap_or(0))
    }

    /// Assigns a pod to a node, and adds these annotations to it.
    pub async fn bind(
        &self,
        pod: &Key,
        uid: &str,
        node: &str,
        annotations: BTreeMap<String, String>,
    ) -> Result<(), Error> {
        let (name, uid, annotations) = (Some(pod.name.clone()), Some(uid.into()), Some(annotations));
        let binding = Binding {
            metadata: ObjectMeta { name, uid, annotations, ..Default::default() },
            target: ObjectReference { kind: Some("Node".into()), name: Some(node.into()), ..Default::default() },
        };
        self.post(pod, "binding", json!(binding)).await
    }

    /// Evicts a pod, or in a dry run only asks whether it could. A disruption budget refuses with 429.
    pub async fn evict(&self, pod: &Key, uid: &str, is_dry_run: bool) -> Result<(), Error> {
        let preconditions = Some(Preconditions { uid: Some(uid.into()), resource_version: None });
        let dry_run = is_dry_run.then(|| vec!["All".into()]);
        let eviction = Eviction {
            metadata: ObjectMeta { name: Some(pod.name.clone()), ..Default::default() },
            delete_options: Some(DeleteOptions { preconditions, dry_run, ..Default::default() }),
        };
        self.post(pod, "eviction", json!(eviction)).await
    }

    async fn post(&self, pod: &Key, subresource: &str, body: Value) -> Result<(), Error> {
        let pods = Api::<Pod>::namespaced(self.without_retries.clone(), &pod.namespace);
        with_timeout(pods.create_subresource::<_, Value>(subresource, &pod.name, &PostParams::default(), &body))
            .await
            .map(drop)
    }

    /// Deletes an object. Kubernetes then deletes what it owns.
    pub async fn delete<K: Object>(&self, key: &Key) -> Result<(), Error> {
        with_timeout(self.api::<K>(Some(&key.namespace)).delete(&key.name, &DeleteParams::background())).await.map(drop)
    }

    /// Streams a container's log. Each line begins with its timestamp and a space.
    pub async fn logs(
        &self,
        pod: &Key,
        container: &str,
        tail: Option<i64>,
        follow: bool,
    ) -> Result<impl Stream<Item = String> + use<>, Error> {
        let container = Some(container.to_owned());
        let wanted = LogParams { container, follow, tail_lines: tail, timestamps: true, ..LogParams::default() };
        let pods = kube::core::Request::new(self.api::<Pod>(Some(&pod.namespace)).resource_url());
        let request = pods.logs(&pod.name, &wanted).map_err(kube::Error::BuildRequest)?;
        let lines = with_timeout(self.client.request_stream(request)).await?.lines();
        let is_readable = |line: &std::io::Result<String>| {
            std::future::ready(line.as_ref().err().is_none_or(|error| error.kind() == std::io::ErrorKind::InvalidData))
        };
        Ok(lines.take_while(is_readable).filter_map(|line| std::future::ready(line.ok())))
    }
}

fn patch_params() -> PatchParams {
    PatchParams { field_manager: Some(FIELD_MANAGER.into()), ..PatchParams::default() }
}

async fn with_timeout<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T, Error> {
    let timed_out =
        |_| Error { status: None, message: format!("the API server did not answer in {REQUEST_TIMEOUT:?}") };
    Ok(tokio::time::timeout(REQUEST_TIMEOUT, request).await.map_err(timed_out)??)
}

/// The name of the pod that this program runs in, or else of its host.
pub fn own_name() -> String {
    let host = || std::fs::read_to_string("/proc/sys/kernel/hostname");
    std::env::var("POD_NAME").or_else(|_| host()).unwrap_or_default().trim().to_owned()
}
