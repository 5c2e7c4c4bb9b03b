//! A Deployment, and the move that is written on it.

use preheat_cluster::{Cluster, Error, Kind, Move, Object, Subject};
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
    pub(super) fn read(object: &Object) -> Option<Self> {
        let replicas = object.count("/spec/replicas");
        let counts =
            ["replicas", "readyReplicas", "updatedReplicas"].map(|count| object.count(&format!("/status/{count}")));
        Some(Self {
            is_function: object.is_function(),
            moving: Move::read(object),
            subject: object.subject(Kind::DEPLOYMENT),
            version: object.version,
            replicas,
            is_settled: counts == [replicas; 3]
                && object.text("/spec/strategy/type") != Some("Recreate")
                && object.owner.is_none()
                && !object.is_deleting,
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
        cluster.merge(Kind::DEPLOYMENT, &self.subject.key, patch).await.map(drop)
    }
}
