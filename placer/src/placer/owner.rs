//! A Deployment, and the move that is written on it.

use k8s_openapi::api::apps::v1::Deployment;
use preheat_cluster::{Cluster, Error, Move, Object, Subject, count};
use serde_json::{Value, json};

#[derive(Clone, PartialEq)]
pub(super) struct Owner {
    pub(super) is_function: bool,
    pub(super) moving: Option<Move>,
    pub(super) subject: Subject,
    version: u64,
    pub(super) replicas: u32,
    /// All its pods are ready and of its latest template, it may have one more, and nothing owns it, as Knative does.
    pub(super) is_settled: bool,
}

impl Owner {
    pub(super) fn read(deployment: &Deployment) -> Option<Self> {
        let (spec, status) = (deployment.spec.as_ref()?, deployment.status.clone().unwrap_or_default());
        let replicas = count(spec.replicas);
        Some(Self {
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

    /// Takes the replica away that the move added, unless somebody has set another count.
    pub(super) async fn end_move(&self, cluster: &Cluster) -> Result<(), Error> {
        let before = self.moving.as_ref().map(|order| order.replicas);
        self.write(cluster, None, before.filter(|before| before.checked_add(1) == Some(self.replicas))).await
    }

    /// Fails if it has changed since it was seen. A function's count is left to its gateway.
    pub(super) async fn write(
        &self,
        cluster: &Cluster,
        order: Option<&Move>,
        replicas: Option<u32>,
    ) -> Result<(), Error> {
        let order = order.map_or(Value::Null, |order| json!(order).to_string().into());
        let metadata =
            json!({ "resourceVersion": self.version.to_string(), "annotations": { Move::ANNOTATION: order } });
        let mut patch = json!({ "metadata": metadata });
        if let Some(replicas) = replicas.filter(|_| !self.is_function) {
            patch["spec"] = json!({ "replicas": replicas });
        }
        cluster.merge::<Deployment>(&self.subject.key, patch).await.map(drop)
    }
}
