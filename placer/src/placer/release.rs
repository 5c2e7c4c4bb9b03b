//! Cleans up after the placer has been stopped.

use anyhow::Result;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{Node, Pod};
use preheat_cluster::{Cluster, Object, ResourceExt};

use super::Owner;
use super::plans::set_kept;
use crate::PlacerConfig;
use crate::objects::KEPT;

/// Ends the moves in progress, removes the annotations from kept nodes, and deletes the pods that wait for our
/// scheduler so that their controllers recreate them. Returns one line for each action.
pub async fn release(config: &PlacerConfig) -> Result<Vec<String>> {
    let (cluster, mut lines) = (Cluster::new(&config.access).await?, Vec::new());
    let deployments = cluster.list::<Deployment>("").await?;
    for owner in deployments.iter().filter_map(Owner::read).filter(|owner| owner.moving.is_some()) {
        owner.end_move(&cluster).await?;
        lines.push(format!("{} is no longer moving a pod, and has its own replica count again", owner.subject.key));
    }
    let nodes = cluster.everywhere().list::<Node>("").await?;
    for node in nodes.iter().filter(|node| node.annotations().get(KEPT) == Some(&config.scheduler)) {
        set_kept(&cluster, &node.key(), None).await?;
        lines.push(format!("the node {} is no longer kept from a node autoscaler", node.name_any()));
    }
    for pod in cluster.list::<Pod>("").await? {
        let is_stranded = pod
            .spec
            .as_ref()
            .is_some_and(|spec| spec.scheduler_name.as_ref() == Some(&config.scheduler) && spec.node_name.is_none());
        if is_stranded && pod.controller().is_some() {
            cluster.delete::<Pod>(&pod.key()).await?;
            lines.push(format!(
                "{} was waiting for Preheat's scheduler, and has been deleted so that it is recreated",
                pod.key()
            ));
        }
    }
    Ok(lines)
}
