//! kube-scheduler's extender: filter, prioritize, and a bind that checks the limits once more.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, State};
use axum::routing::post;
use axum::{Json, Router};
use k8s_openapi::api::core::v1 as core;
use preheat_cluster::Key;
use preheat_placement::{Ranking, Refusal};
use serde::Deserialize;
use serde_json::{Value, json};

use super::Shared;
use crate::explain::ANNOTATION;
use crate::objects::Pod;

const MAX_REQUEST: usize = 64 << 20;
/// The best node gets 10 points and the next 9. Each such gap in score costs another.
const SCORE_PER_POINT: f32 = 0.1;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Asked {
    #[serde(alias = "pod")]
    pod: Value,
    /// In place of their names, from a scheduler that has not been told `nodeCacheCapable`.
    #[serde(alias = "nodes")]
    nodes: Option<Value>,
    #[serde(alias = "nodenames", alias = "nodeNames")]
    node_names: Option<Vec<String>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Binding {
    #[serde(alias = "podName")]
    pod_name: String,
    #[serde(alias = "podNamespace")]
    pod_namespace: String,
    #[serde(rename = "PodUID", alias = "podUID")]
    pod_uid: String,
    #[serde(alias = "node")]
    node: String,
}

/// Each node that is ruled out, with the reason, and whether removing pods could help.
type Failed = BTreeMap<String, (String, bool)>;

pub(super) fn routes(shared: Arc<Shared>) -> Router {
    let routes = Router::new().route("/filter", post(filter)).route("/prioritize", post(prioritize));
    routes.route("/bind", post(bind)).layer(DefaultBodyLimit::max(MAX_REQUEST)).with_state(shared)
}

fn name_of(node: &Value) -> &str {
    node["metadata"]["name"].as_str().unwrap_or_default()
}

impl Asked {
    fn names(&self) -> Vec<String> {
        let whole = self.nodes.iter().filter_map(|nodes| nodes["items"].as_array()).flatten();
        self.node_names.clone().unwrap_or_else(|| whole.map(|node| name_of(node).to_owned()).collect())
    }

    /// Nothing for a pod that is not ours.
    fn ours(&mut self, shared: &Shared) -> Result<Option<Pod>, String> {
        let object = serde_json::from_value(self.pod.take()).map_err(|error| format!("expected a Pod: {error}"))?;
        let pod = Pod::read(&object).filter(|pod| pod.scheduler == shared.job.scheduler);
        if pod.is_some() && !shared.is_listed() {
            return Err("the placer has not seen the whole cluster yet".into());
        }
        Ok(pod)
    }
}

async fn filter(State(shared): State<Arc<Shared>>, Json(mut asked): Json<Asked>) -> Json<Value> {
    let mut names = asked.names();
    let failed = match asked.ours(&shared) {
        Ok(pod) => pod.map(|pod| rule_out(&shared, &pod, &names)).unwrap_or_default(),
        Err(error) => return Json(json!({ "Error": error })),
    };
    names.retain(|name| !failed.contains_key(name));
    if let Some(items) = asked.nodes.as_mut().and_then(|nodes| nodes.get_mut("items")?.as_array_mut()) {
        items.retain(|node| !failed.contains_key(name_of(node)));
    }
    let reasons = |may_pass: bool| {
        Value::from_iter(failed.iter().filter(|(_, why)| why.1 == may_pass).map(|(node, why)| (node, why.0.as_str())))
    };
    Json(json!({
        "Nodes": asked.nodes,
        "NodeNames": names,
        "FailedNodes": reasons(true),
        "FailedAndUnresolvableNodes": reasons(false),
    }))
}

fn rule_out(shared: &Shared, pod: &Pod, names: &[String]) -> Failed {
    let (mut view, mut failed, mut nodes) = (shared.view.lock(), Failed::new(), Vec::new());
    let left = pod.deployment.as_ref().and_then(|key| Some(shared.deployments.get(key)?.moving?.node));
    for name in names {
        let mistake = || shared.nodes.get(&Key::new("", name))?.mistake;
        let reason = match (view.placer.ledger.find(name), &pod.mistake) {
            (_, Some(mistake)) => format!("the pod has a bad {mistake}"),
            _ if left.as_ref() == Some(name) => "a pod is being moved off the node".into(),
            (Some(node), _) if view.placer.ledger.accounts()[node].is_open => {
                nodes.push(node);
                continue;
            }
            _ => mistake().map_or(Refusal::Closed.to_string(), |mistake| format!("the node has a bad {mistake}")),
        };
        failed.insert(name.clone(), (reason, false));
    }
    let refusals = match view.judge(&pod.container, &nodes) {
        Ok(ranking) => ranking.ruled_out,
        Err(refusal) => nodes.into_iter().map(|node| (node, refusal.clone())).collect(),
    };
    for (node, refusal) in refusals {
        let name = view.placer.ledger.accounts()[node].node.name.to_string();
        failed.insert(name, (refusal.to_string(), refusal.may_pass()));
    }
    if names.iter().all(|name| failed.contains_key(name)) {
        metrics::counter!("preheat_placer_decisions_total", "outcome" => "refused").increment(1);
    }
    failed
}

async fn prioritize(State(shared): State<Arc<Shared>>, Json(mut asked): Json<Asked>) -> Json<Value> {
    let (names, pod) = (asked.names(), asked.ours(&shared).ok().flatten());
    let mut view = shared.view.lock();
    let nodes = Vec::from_iter(names.iter().map(|name| view.placer.ledger.find(name)));
    let ranking = pod.and_then(|Pod { container, .. }| {
        let filtered = view.ranking(container.id).cloned();
        filtered.or_else(|| view.judge(&container, &Vec::from_iter(nodes.iter().flatten().copied())).ok())
    });
    let points = ranking.as_ref().map(points).unwrap_or_default();
    let of = |node: Option<usize>| node.and_then(|node| points.get(&node).copied()).unwrap_or(0);
    Json(names.iter().zip(nodes).map(|(name, node)| json!({ "Host": name, "Score": of(node) })).collect())
}

fn points(ranking: &Ranking) -> HashMap<usize, u8> {
    let best = ranking.scores().map(|(_, score)| score).fold(f32::MIN, f32::max);
    let points = |score: f32| 9_u8.saturating_sub(((best - score) / SCORE_PER_POINT) as u8);
    let others = ranking.scores().map(|(node, score)| (node, points(score)));
    others.chain(ranking.chosen.map(|node| (node, 10))).collect()
}

async fn bind(State(shared): State<Arc<Shared>>, Json(binding): Json<Binding>) -> Json<Value> {
    Json(json!({ "Error": try_to_bind(&shared, &binding).await.err().unwrap_or_default() }))
}

async fn try_to_bind(
    shared: &Shared,
    Binding { pod_name, pod_namespace, pod_uid, node }: &Binding,
) -> Result<(), String> {
    let key = Key::new(pod_namespace, pod_name);
    let mut pod = shared.pods.get(&key).filter(|pod| pod.uid == *pod_uid);
    if pod.is_none() {
        pod = shared
            .cluster
            .get::<core::Pod>(&key)
            .await
            .map_err(|error| error.to_string())?
            .as_ref()
            .and_then(Pod::read);
    }
    let pod = pod.filter(|pod| pod.uid == *pod_uid).ok_or("the pod has gone")?;
    let (is_ours, mut annotations) = (pod.scheduler == shared.job.scheduler, BTreeMap::new());
    if is_ours {
        if !shared.is_listed() || pod.mistake.is_some() {
            return Err(pod.mistake.unwrap_or("the placer has not seen the whole cluster yet".into()));
        }
        let mut view = shared.view.lock();
        let place = view.placer.ledger.find(node).ok_or(Refusal::Closed.to_string())?;
        let ranking = view.commit(&pod.container, place).map_err(|refusal| format!("not {node}: {refusal}"))?;
        if let Some(explanation) = view.placer.explain(&ranking, place) {
            annotations.insert(ANNOTATION.into(), serde_json::to_string(&explanation).unwrap_or_default());
        }
    }
    shared.cluster.bind(&key, pod_uid, node, annotations).await.map_err(|error| error.to_string())?;
    if is_ours {
        metrics::counter!("preheat_placer_decisions_total", "outcome" => "placed").increment(1);
    }
    Ok(())
}
