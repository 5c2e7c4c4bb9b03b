//! Reads the explanation of a placement from the pod's annotation.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use k8s_openapi::api::core::v1 as core;
use preheat_cluster::{Access, Cluster, Key, Object, ResourceExt};
use preheat_placement::Explanation;
use serde::Serialize;
use utoipa::ToSchema;

use super::objects::{Pod, conditions};

/// The annotation that holds the explanation. It is written when the pod is bound to its node.
pub(super) const ANNOTATION: &str = "com.preheat.placement";

/// Fetches the explanation for a pod, named as `POD` or `NAMESPACE/POD`. For a pending pod, the error says why it
/// waits.
pub async fn find_explanation(access: &Access, name: &str) -> Result<Explanation> {
    let cluster = Cluster::new(access).await?;
    let default_namespace =
        access.namespaces.first().filter(|first| *first != "*").map_or(cluster.own_namespace(), String::as_str);
    let name = name.strip_prefix("pod/").unwrap_or(name);
    let (namespace, name) = name.split_once('/').unwrap_or((default_namespace, name));
    let key = Key::new(namespace, name);
    let is_name = |text: &str| !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c));
    let object = if is_name(namespace) && is_name(name) { cluster.get::<core::Pod>(&key).await? } else { None };
    let object = object.with_context(|| format!("there is no pod {key}"))?;
    explanation_of(&object)
}

/// The placer's pods by node, and those that are still waiting for one.
#[derive(Default, Serialize, ToSchema)]
pub struct Placements {
    /// False if there is no placer.
    enabled: bool,
    nodes: Vec<NodePods>,
    waiting: Vec<WaitingPod>,
}

#[derive(Serialize, ToSchema)]
struct NodePods {
    name: String,
    pods: Vec<PlacedPod>,
}

#[derive(Serialize, ToSchema)]
struct PlacedPod {
    name: String,
    explanation: String,
}

#[derive(Serialize, ToSchema)]
struct WaitingPod {
    name: String,
    reason: String,
}

/// Lists the pods that ask for this scheduler.
pub async fn find_placements(access: &Access, scheduler: &str) -> Result<Placements> {
    let (mut by_node, mut waiting) = (BTreeMap::<String, Vec<_>>::new(), Vec::new());
    for object in Cluster::new(access).await?.list::<core::Pod>("").await? {
        let Some(pod) = Pod::read(&object).filter(|pod| pod.scheduler == scheduler && !pod.is_deleting) else {
            continue;
        };
        let name = object.key().to_string();
        let text =
            explanation_of(&object).map_or_else(|error| error.to_string(), |explanation| explanation.to_string());
        match pod.node {
            Some(node) => by_node.entry(node).or_default().push(PlacedPod { name, explanation: text }),
            None => waiting.push(WaitingPod { name, reason: text }),
        }
    }
    let nodes = by_node.into_iter().map(|(name, pods)| NodePods { name, pods }).collect();
    Ok(Placements { enabled: true, nodes, waiting })
}

fn explanation_of(object: &core::Pod) -> Result<Explanation> {
    let key = object.key();
    let Pod { scheduler, node, .. } = Pod::read(object).context("the pod has no spec")?;
    let scheduled = conditions(object).find(|condition| condition.type_ == "PodScheduled");
    match (node, object.annotations().get(ANNOTATION)) {
        (Some(_), Some(text)) => {
            serde_json::from_str(text).with_context(|| format!("{key} has an invalid {ANNOTATION} annotation"))
        }
        (Some(node), None) => bail!("{key} was placed on {node} by {scheduler}, not by the placer"),
        (None, _) => match scheduled.and_then(|condition| condition.message.as_ref()) {
            Some(message) => bail!("{key} has no node: {message}"),
            None => bail!("{key} has no node: {scheduler} has not tried to schedule it yet"),
        },
    }
}
