//! Keeps a Deployment's last good version available while a newer one fails to start.
//!
//! From zero, Kubernetes starts only the newest ReplicaSet. So a Deployment is not scaled to zero during a rollout, and
//! if it gets a bad version while at zero, its last good ReplicaSet is started again.

use k8s_openapi::api::apps::v1::Deployment;
use preheat_cluster::{ResourceExt, count};

pub(super) const REVISION: &str = "deployment.kubernetes.io/revision";

/// The progress of a Deployment's rollout of its newest version.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Rollout {
    pub(super) revision: Option<String>,
    /// Whether the Deployment has ready pods but may still need those of an older version.
    pub(super) is_unfinished: bool,
    /// Whether only the newest version is running, and it is ready.
    is_proven: bool,
    /// Whether two versions may run at once, which the `Recreate` strategy forbids.
    pub(super) allows_overlap: bool,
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
