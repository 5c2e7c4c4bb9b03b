//! What is left to do when the placer has gone.

use anyhow::Result;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::Pod;
use preheat_cluster::{Cluster, Object};

use super::Owner;
use crate::PlacerConfig;

/// Ends the moves that were under way, and has the pods that wait for our scheduler made anew. Says what it did.
pub async fn release(job: &PlacerConfig) -> Result<Vec<String>> {
    let (cluster, mut lines) = (Cluster::new(&job.access).await?, Vec::new());
    let deployments = cluster.list::<Deployment>("").await?;
    for owner in deployments.iter().filter_map(Owner::read).filter(|owner| owner.moving.is_some()) {
        owner.end_move(&cluster).await?;
        lines.push(format!("{} has its own count again", owner.subject.key));
    }
    for pod in cluster.list::<Pod>("").await? {
        let is_stranded = pod
            .spec
            .as_ref()
            .is_some_and(|spec| spec.scheduler_name.as_ref() == Some(&job.scheduler) && spec.node_name.is_none());
        if is_stranded && pod.controller().is_some() {
            cluster.delete::<Pod>(&pod.key()).await?;
            lines.push(format!("{} waited for our scheduler, and has been deleted", pod.key()));
        }
    }
    Ok(lines)
}
