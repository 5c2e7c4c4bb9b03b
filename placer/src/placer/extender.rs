//! The kube-scheduler extender: filter, prioritize, and a bind that checks the hard limits again.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, State};
use axum::routing::post;
use axum::{Json, Router};
use k8s_openapi::api::core::v1 as core;
use preheat_cluster::Key;
use preheat_placement::{FilterFailure, Ranking};
use serde::Deserialize;
use serde_json::{Value, json};

use super::Shared;
use crate::explain::ANNOTATION;
use crate::objects::Pod;

const STILL_LOADING: &str = "the placer is still loading the cluster's nodes, pods and Deployments";
const MAX_REQUEST: usize = 64 << 20;
/// The chosen node gets 10 points and the others at most 9. A node loses one more point for each gap of this size
/// between its score and the best score.
const SCORE_PER_POINT: f32 = 0.1;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ExtenderArgs {
    #[serde(alias = "pod")]
    pod: Value,
    /// Whole nodes, which a scheduler sends instead of their names unless `nodeCacheCapable` is set.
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

impl ExtenderArgs {
    fn names(&self) -> Vec<String> {
        let whole = self.nodes.iter().filter_map(|nodes| nodes["items"].as_array()).flatten();
        self.node_names.clone().unwrap_or_else(|| whole.map(|node| name_of(node).to_owned()).collect())
    }

    /// Parses the pod. Returns `None` if it belongs to another scheduler.
    fn take_own_pod(&mut self, shared: &Shared) -> Result<Option<Pod>, String> {
        let object = serde_json::from_value(self.pod.take()).map_err(|error| format!("expected a Pod: {error}"))?;
        let pod = Pod::read(&object).filter(|pod| pod.scheduler == shared.config.scheduler);
        if pod.is_some() && !shared.is_listed() {
            return Err(STILL_LOADING.into());
        }
        Ok(pod)
    }
}

async fn filter(State(shared): State<Arc<Shared>>, Json(mut args): Json<ExtenderArgs>) -> Json<Value> {
    let mut names = args.names();
    let failed = match args.take_own_pod(&shared) {
        Ok(pod) => pod.map(|pod| rule_out(&shared, &pod, &names)).unwrap_or_default(),
        Err(error) => return Json(json!({ "Error": error })),
    };
    names.retain(|name| !failed.contains_key(name));
    if let Some(items) = args.nodes.as_mut().and_then(|nodes| nodes.get_mut("items")?.as_array_mut()) {
        items.retain(|node| !failed.contains_key(name_of(node)));
    }
    let reasons = |is_resolvable: bool| {
        Value::from_iter(
            failed.iter().filter(|(_, why)| why.1 == is_resolvable).map(|(node, why)| (node, why.0.as_str())),
        )
    };
    Json(json!({
        "Nodes": args.nodes,
        "NodeNames": names,
        "FailedNodes": reasons(true),
        "FailedAndUnresolvableNodes": reasons(false),
    }))
}

fn rule_out(shared: &Shared, pod: &Pod, names: &[String]) -> Failed {
    let (mut view, mut failed, mut nodes) = (shared.view.lock(), Failed::new(), Vec::new());
    let source_node = pod.deployment.as_ref().and_then(|key| Some(shared.deployments.get(key)?.moving?.node));
    for name in names {
        let setting_error = || shared.nodes.get(&Key::new("", name))?.setting_error;
        let reason = match (view.placer.state.find(name), &pod.setting_error) {
            (_, Some(setting_error)) => format!("the pod has an invalid {setting_error}"),
            _ if source_node.as_ref() == Some(name) => "a pod is being moved off the node".into(),
            (Some(node), _) if view.placer.state.nodes()[node].is_open => {
                nodes.push(node);
                continue;
            }
            _ => setting_error().map_or(FilterFailure::Closed.to_string(), |setting_error| {
                format!("the node has an invalid {setting_error}")
            }),
        };
        failed.insert(name.clone(), (reason, false));
    }
    let refusals = match view.rank_and_reserve(&pod.container, &nodes) {
        Ok(ranking) => ranking.ruled_out,
        Err(refusal) => nodes.into_iter().map(|node| (node, refusal.clone())).collect(),
    };
    for (node, refusal) in refusals {
        let name = view.placer.state.nodes()[node].node.name.to_string();
        failed.insert(name, (refusal.to_string(), refusal.is_resolvable()));
    }
    if names.iter().all(|name| failed.contains_key(name)) {
        metrics::counter!("preheat_placer_decisions_total", "outcome" => "refused").increment(1);
    }
    failed
}

async fn prioritize(State(shared): State<Arc<Shared>>, Json(mut args): Json<ExtenderArgs>) -> Json<Value> {
    let (names, pod) = (args.names(), args.take_own_pod(&shared).ok().flatten());
    let mut view = shared.view.lock();
    let nodes = Vec::from_iter(names.iter().map(|name| view.placer.state.find(name)));
    let ranking = pod.and_then(|Pod { container, .. }| {
        let filtered = view.ranking(container.id).cloned();
        filtered.or_else(|| view.rank_and_reserve(&container, &Vec::from_iter(nodes.iter().flatten().copied())).ok())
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
    let pod = pod.filter(|pod| pod.uid == *pod_uid).ok_or("the pod no longer exists")?;
    let (is_ours, mut annotations) = (pod.scheduler == shared.config.scheduler, BTreeMap::new());
    if is_ours {
        if !shared.is_listed() || pod.setting_error.is_some() {
            return Err(pod.setting_error.unwrap_or(STILL_LOADING.into()));
        }
        let mut view = shared.view.lock();
        let place = view.placer.state.find(node).ok_or(FilterFailure::Closed.to_string())?;
        let ranking = view
            .commit(&pod.container, place)
            .map_err(|refusal| format!("cannot place the pod on {node}: {refusal}"))?;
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
