//! What a pod says of how it was placed.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use preheat_cluster::{Access, Cluster, Key, Kind, Object};
use serde::Serialize;
use serde_json::{Value, json};

use super::objects::Pod;
use crate::Explanation;

/// It is written with the pod's node.
pub(super) const ANNOTATION: &str = "com.preheat.placement";

/// `name` is `POD` or `NAMESPACE/POD`. For a pod that waits, the error says why.
pub async fn find_explanation(access: &Access, name: &str) -> Result<Explanation> {
    let cluster = Cluster::new(access).await?;
    let usual = access.namespaces.first().filter(|first| *first != "*").map_or(cluster.own_namespace(), String::as_str);
    let name = name.strip_prefix("pod/").unwrap_or(name);
    let (namespace, name) = name.split_once('/').unwrap_or((usual, name));
    let key = Key::new(namespace, name);
    let is_name = |text: &str| !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c));
    let object = if is_name(namespace) && is_name(name) { cluster.get(Kind::POD, &key).await? } else { None };
    let object = object.with_context(|| format!("there is no pod {key}"))?;
    explanation_of(&object)
}

/// Our pods by their nodes, and those that have none.
#[derive(Default, Serialize)]
pub struct Placements {
    nodes: Vec<Value>,
    waiting: Vec<Value>,
}

/// Those of the pods that ask for this scheduler.
pub async fn find_placements(access: &Access, scheduler: &str) -> Result<Placements> {
    let (mut by_node, mut waiting) = (BTreeMap::<String, Vec<Value>>::new(), Vec::new());
    let is_ours = |pod: &&Object| pod.text("/spec/schedulerName") == Some(scheduler) && !pod.is_deleting;
    for pod in Cluster::new(access).await?.list(Kind::POD, "").await?.iter().filter(is_ours) {
        let name = pod.key.to_string();
        let told = explanation_of(pod).map_or_else(|error| error.to_string(), |explanation| explanation.to_string());
        match pod.text("/spec/nodeName") {
            Some(node) => by_node.entry(node.into()).or_default().push(json!({ "name": name, "explanation": told })),
            None => waiting.push(json!({ "name": name, "reason": told })),
        }
    }
    let nodes = by_node.into_iter().map(|(name, pods)| json!({ "name": name, "pods": pods })).collect();
    Ok(Placements { nodes, waiting })
}

fn explanation_of(object: &Object) -> Result<Explanation> {
    let key = &object.key;
    let Pod { scheduler, node, .. } = Pod::read(object).context("it is no pod")?;
    let scheduled = object.list("/status/conditions").iter().find(|condition| condition["type"] == "PodScheduled");
    match (node, object.annotations.get(ANNOTATION)) {
        (Some(_), Some(text)) => {
            serde_json::from_str(text).with_context(|| format!("{key} has a damaged {ANNOTATION}"))
        }
        (Some(node), None) => bail!("{key} was put on {node} by {scheduler}, and not by the placer"),
        (None, _) => match scheduled.and_then(|condition| condition["message"].as_str()) {
            Some(message) => bail!("{key} has no node: {message}"),
            None => bail!("{key} has no node: {scheduler} has not looked at it yet"),
        },
    }
}
