//! Keeps a Deployment's last good version available while a newer one fails to start.
//!
//! From zero, Kubernetes starts only the newest ReplicaSet. So a Deployment is not scaled to zero during a rollout, and
//! if it gets a bad version while at zero, its last good ReplicaSet is started again.

use k8s_openapi::api::apps::v1::{Deployment, ReplicaSet};
use preheat_cluster::{Cluster, Key, Object, ResourceExt, count};

const REVISION: &str = "deployment.kubernetes.io/revision";

/// The progress of a Deployment's rollout of its newest version.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Rollout {
    revision: Option<String>,
    /// Whether the Deployment has ready pods but may still need those of an older version.
    pub(super) is_unfinished: bool,
    /// Whether only the newest version is running, and it is ready.
    is_proven: bool,
    /// Whether two versions may run at once, which the `Recreate` strategy forbids.
    allows_overlap: bool,
}

impl Rollout {
    pub(super) fn read(deployment: &Deployment) -> Self {
        let status = deployment.status.clone().unwrap_or_default();
        let is_finished = status.observed_generation >= deployment.metadata.generation
            && count(status.updated_replicas) >= count(status.replicas);
        let is_serving = count(status.ready_replicas) > 0;
        let strategy = deployment.spec.as_ref().and_then(|spec| spec.strategy.as_ref()?.type_.as_deref());
        Self {
            revision: deployment.annotations().get(REVISION).cloned(),
            is_unfinished: is_serving && !is_finished,
            is_proven: is_serving && is_finished,
            allows_overlap: strategy != Some("Recreate"),
        }
    }

    /// Returns the newest revision if it is known to work.
    pub(super) fn good_revision(&self) -> Option<&String> {
        self.revision.as_ref().filter(|_| self.is_proven)
    }
}

/// Gives the ReplicaSet of an older, good revision one pod, and returns its name if it did. That puts the Deployment
/// in the middle of a rollout, which Kubernetes ends as usual once the newest version is ready.
pub(super) async fn fall_back(
    cluster: &Cluster,
    deployment: &Key,
    selector: &str,
    rollout: &Rollout,
    good_revision: &str,
) -> Option<String> {
    let Rollout { revision, allows_overlap, .. } = rollout;
    if !allows_overlap || revision.as_deref() == Some(good_revision) {
        return None;
    }
    let sets = cluster.within(&deployment.namespace).list::<ReplicaSet>(selector).await.ok()?;
    let set = sets.into_iter().find(|set| {
        set.controller() == Some(("Deployment", &deployment.name))
            && set.annotations().get(REVISION).is_some_and(|revision| revision == good_revision)
            && count(set.spec.as_ref().and_then(|spec| spec.replicas)) == 0
    })?;
    cluster.scale::<ReplicaSet>(&set.key(), 1).await.ok().map(|_| set.name_any())
}
