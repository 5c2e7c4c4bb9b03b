//! A Deployment, and the move that its annotation records.

use k8s_openapi::api::apps::v1::Deployment;
use preheat_cluster::{Cluster, Error, FUNCTION_ANNOTATION, Key, Move, Object, ResourceExt, Subject, count};
use preheat_placement::Resources;
use serde_json::{Value, json};

use crate::objects::requests;

const KNATIVE_SERVICE: &str = "serving.knative.dev/service";

#[derive(Clone, PartialEq)]
pub(super) struct Owner {
    pub(super) is_function: bool,
    /// The name under which the scaler would plan for this Deployment.
    pub(super) planned_as: String,
    /// What each of its pods requests.
    pub(super) request: Resources,
    pub(super) moving: Option<Move>,
    pub(super) subject: Subject,
    version: u64,
    pub(super) replicas: u32,
    /// Whether the Deployment's pods may be moved: all are ready and up to date, its strategy allows an extra replica,
    /// it is not being deleted, and no controller (such as Knative) owns it.
    pub(super) is_settled: bool,
}

impl Owner {
    pub(super) fn read(deployment: &Deployment) -> Option<Self> {
        let (spec, status) = (deployment.spec.as_ref()?, deployment.status.clone().unwrap_or_default());
        let replicas = count(spec.replicas);
        let Key { namespace, name } = deployment.key();
        let planned_as = match deployment.annotations().get(FUNCTION_ANNOTATION).filter(|_| deployment.is_function()) {
            Some(given) if given.trim().eq_ignore_ascii_case("true") => name,
            Some(given) => given.trim().to_owned(),
            None => format!("{}.{namespace}", deployment.labels().get(KNATIVE_SERVICE).unwrap_or(&name)),
        };
        Some(Self {
            planned_as,
            request: spec.template.spec.as_ref().map(requests).unwrap_or_default(),
            is_function: deployment.is_function(),
            moving: Move::read(deployment),
            subject: deployment.subject(),
            version: deployment.revision(),
            replicas,
            is_settled: [status.replicas, status.ready_replicas, status.updated_replicas].map(count) == [replicas; 3]
                && spec.strategy.as_ref().and_then(|strategy| strategy.type_.as_deref()) != Some("Recreate")
                && deployment.controller().is_none()
                && !deployment.is_deleting(),
        })
    }

    /// Ends the move and removes the replica that it added, unless another writer has changed the replica count.
    pub(super) async fn end_move(&self, cluster: &Cluster) -> Result<(), Error> {
        let before = self.moving.as_ref().map(|pod_move| pod_move.replicas);
        self.write(cluster, None, before.filter(|before| before.checked_add(1) == Some(self.replicas))).await
    }

    /// Writes the move and the replica count, and fails if the Deployment has changed since it was read. A function's
    /// replica count is left to its gateway.
    pub(super) async fn write(
        &self,
        cluster: &Cluster,
        pod_move: Option<&Move>,
        replicas: Option<u32>,
    ) -> Result<(), Error> {
        let pod_move = pod_move.map_or(Value::Null, |pod_move| json!(pod_move).to_string().into());
        let metadata =
            json!({ "resourceVersion": self.version.to_string(), "annotations": { Move::ANNOTATION: pod_move } });
        let mut patch = json!({ "metadata": metadata });
        if let Some(replicas) = replicas.filter(|_| !self.is_function) {
            patch["spec"] = json!({ "replicas": replicas });
        }
        cluster.merge::<Deployment>(&self.subject.key, patch).await.map(drop)
    }
}
