//! Polls the scaler for its plans, and keeps a node autoscaler from removing the nodes that they will fill.

use std::cmp::Reverse;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use k8s_openapi::api::core::v1 as core;
use preheat_cluster::{Cluster, Error, Key};
use preheat_common::http;
use preheat_core::PlansAhead;
use preheat_placement::WorkloadPlan;
use serde_json::{Value, json};

use super::Shared;
use crate::objects::{ClusterNode, KEPT, NODE_PROTECTIONS, workload};
use crate::{ErrorLog, every};

const TIMEOUT: Duration = Duration::from_secs(3);
/// Plans are dropped when no scaler has answered for this long, which leaves time for another scaler to take the lead.
const EXPIRY: Duration = Duration::from_secs(60);
const MAX_BYTES: u64 = 16 << 20;

/// Gives the placer the plans of whichever scaler leads. Never returns.
pub(super) async fn follow(shared: Arc<Shared>) {
    let (mut ticks, mut error_log, mut fetched_at) =
        (every(shared.config.interval), ErrorLog::default(), Instant::now());
    loop {
        ticks.tick().await;
        // Only pods in the placer's own namespace are trusted as scalers.
        let pods = shared.pods.filter(|key, pod| pod.is_ready && key.namespace == shared.cluster.own_namespace());
        let scalers = pods.into_values().filter_map(|pod| pod.scaler).filter(|one| one.0 == shared.config.scheduler);
        let addresses = Vec::from_iter(scalers.map(|(_, address)| address));
        let fetched = tokio::task::spawn_blocking(move || {
            let answers = Vec::from_iter(addresses.into_iter().filter_map(|address| fetch(address).transpose()));
            answers.into_iter().min_by_key(Result::is_err).transpose()
        });
        let fetched = fetched.await.unwrap_or_else(|error| Err(error.into()));
        match error_log.record("cannot get the scaler's plans", fetched).flatten() {
            Some(plans) => {
                fetched_at = Instant::now();
                apply(&shared, plans);
            }
            None if fetched_at.elapsed() > EXPIRY => apply(&shared, PlansAhead::default()),
            None => {}
        }
    }
}

/// Returns `None` if the scaler stands by, or has no demand to plan from.
fn fetch(address: SocketAddr) -> Result<Option<PlansAhead>> {
    let url = format!("http://{address}/plans");
    let mut response = http::agent(&url.parse()?).get(&url).config().timeout_global(Some(TIMEOUT)).build().call()?;
    if !response.status().is_success() {
        return Ok(None);
    }
    Ok(serde_json::from_slice(&response.body_mut().with_config().limit(MAX_BYTES).read_to_vec()?)?)
}

fn apply(shared: &Shared, PlansAhead { slot, mut functions }: PlansAhead) {
    // A Knative service has a Deployment for each revision. The plan goes to the largest one, or else to the latest.
    let mut owners = Vec::from_iter(shared.deployments.items());
    owners.sort_by_key(|(key, owner)| Reverse((owner.replicas, key.clone())));
    let plans = Vec::from_iter(owners.iter().filter_map(|(key, owner)| {
        let counts = functions.remove(&*owner.planned_as)?.into();
        Some(WorkloadPlan { workload: workload(key), request: owner.request, counts })
    }));
    shared.view.lock().placer.set_plans(&plans, slot.as_secs_f64() as f32);
}

/// Annotates the nodes that the placer keeps, and no others. A node that its owner or another placer has protected is
/// left as it is.
pub(super) async fn annotate_kept_nodes(shared: &Shared) -> Result<(), Error> {
    let scheduler = &shared.config.scheduler;
    let is_free = |found: &ClusterNode| !found.node.is_protected && found.kept_by.iter().all(|by| by == scheduler);
    for (key, found) in shared.nodes.filter(|_, found| is_free(found)) {
        let is_wanted = {
            let placer = &shared.view.lock().placer;
            placer.state.find(&key.name).is_some_and(|node| placer.is_kept(node))
        };
        if is_wanted != found.kept_by.is_some() {
            set_kept(&shared.cluster, &key, is_wanted.then_some(scheduler.as_str())).await?;
        }
    }
    Ok(())
}

/// Marks a node as kept by a scheduler's placer, or with `None` removes the marks.
pub(super) async fn set_kept(cluster: &Cluster, node: &Key, scheduler: Option<&str>) -> Result<(), Error> {
    let protections = NODE_PROTECTIONS.into_iter().map(|key| (key, scheduler.and(Some("true"))));
    let annotations = Value::from_iter(protections.chain([(KEPT, scheduler)]));
    cluster.merge::<core::Node>(node, json!({ "metadata": { "annotations": annotations } })).await.map(drop)
}
