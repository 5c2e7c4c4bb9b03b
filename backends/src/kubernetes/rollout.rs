//! Keeps a Deployment's last good version within reach while a newer one does not start.
//!
//! From zero, Kubernetes starts only the newest ReplicaSet. So a Deployment does not go to zero during a rollout, and
//! one that got a bad version while it slept has its last good ReplicaSet started again.

use preheat_cluster::{Cluster, Kind, Object};

use super::Workload;

const REVISION: &str = "deployment.kubernetes.io/revision";

/// How far a Deployment has come with its newest version.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Rollout {
    revision: Option<String>,
    /// Whether it has ready pods, and may still need those of an older version.
    pub(super) is_unfinished: bool,
    /// Whether its newest version is all that runs, and is ready.
    is_proven: bool,
    /// Under the strategy `Recreate`, two versions must never run at once.
    allows_overlap: bool,
}

impl Rollout {
    pub(super) fn read(deployment: &Object) -> Self {
        let count = |name: &str| deployment.count(&format!("/status/{name}"));
        let is_finished =
            count("observedGeneration") >= deployment.generation && count("updatedReplicas") >= count("replicas");
        let is_serving = count("readyReplicas") > 0;
        Self {
            revision: deployment.annotations.get(REVISION).cloned(),
            is_unfinished: is_serving && !is_finished,
            is_proven: is_serving && is_finished,
            allows_overlap: deployment.text("/spec/strategy/type") != Some("Recreate"),
        }
    }

    /// Its newest revision, if that is seen to work.
    pub(super) fn good_revision(&self) -> Option<&String> {
        self.revision.as_ref().filter(|_| self.is_proven)
    }
}

/// Gives the ReplicaSet of an older, good revision one pod, and returns its name if it did. That puts the Deployment
/// in the middle of a rollout, which Kubernetes ends as usual once the newest version is ready.
pub(super) async fn fall_back(cluster: &Cluster, workload: &Workload, good_revision: &str) -> Option<String> {
    let (Rollout { revision, allows_overlap, .. }, deployment) = (&workload.rollout, &workload.subject.key);
    if !allows_overlap || revision.as_deref() == Some(good_revision) {
        return None;
    }
    let sets = cluster.within(&deployment.namespace).list(Kind::REPLICA_SET, &workload.selector).await.ok()?;
    let set = sets.into_iter().find(|set| {
        set.owner.as_ref().is_some_and(|(kind, name)| kind == "Deployment" && *name == deployment.name)
            && set.annotations.get(REVISION).is_some_and(|revision| revision == good_revision)
            && set.count("/spec/replicas") == 0
    })?;
    cluster.scale_kind(Kind::REPLICA_SET, &set.key, 1).await.ok().map(|_| set.key.name)
}
