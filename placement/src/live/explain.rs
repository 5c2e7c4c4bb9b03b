//! What a pod says of how it was placed.

use anyhow::{Context, Result, bail};
use preheat_cluster::{Access, Cluster, Key, Kind};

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
    let Pod { scheduler, node, .. } = Pod::read(&object).context("it is no pod")?;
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
