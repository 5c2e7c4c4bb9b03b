//! What is left to do when the placer has gone.

use anyhow::Result;
use preheat_cluster::{Cluster, Kind};

use super::Owner;
use crate::live::PlacerJob;

/// Ends the moves that were under way, and has the pods that wait for our scheduler made anew. Says what it did.
pub async fn release(job: &PlacerJob) -> Result<Vec<String>> {
    let (cluster, mut lines) = (Cluster::new(&job.access).await?, Vec::new());
    let deployments = cluster.list(Kind::DEPLOYMENT, "").await?;
    for owner in deployments.iter().filter_map(Owner::read).filter(|owner| owner.moving.is_some()) {
        owner.end_move(&cluster).await?;
        lines.push(format!("{} has its own count again", owner.subject.key));
    }
    for pod in cluster.list(Kind::POD, "").await? {
        let is_stranded =
            pod.text("/spec/schedulerName") == Some(&job.scheduler) && pod.text("/spec/nodeName").is_none();
        if is_stranded && pod.owner.is_some() {
            cluster.delete(Kind::POD, &pod.key).await?;
            lines.push(format!("{} waited for our scheduler, and has been deleted", pod.key));
        }
    }
    Ok(lines)
}
