//! `preheat place agent`: measures one node for the placer, and learns from what happens there.

mod cgroups;
mod meter;

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;
use preheat_cluster::{Cache, Cluster};
use preheat_placement::{ContainerId, Learner, NodeInfo, Observation};
use tonic::{Request, Response};

use self::meter::{Meter, Reading};
use super::objects::{ClusterNode, Pod, UNFINISHED};
use super::rpc::{self, Client, Credentials, Measured, Offer, Role, Synced};
use super::{ErrorLog, PlacerConfig, every, http, stop_signal};

#[derive(Default)]
struct Agent {
    learner: Learner,
    /// Whether the learner's table came from the aggregator.
    is_federated: bool,
    latest: Measured,
    /// The pods of the last round, and whether each had been evicted.
    pods: Option<HashSet<(ContainerId, bool)>>,
}

/// Runs the agent of `node` until SIGTERM or Ctrl-C.
#[tokio::main(flavor = "current_thread")]
pub async fn run_agent(config: PlacerConfig, node: String) -> Result<()> {
    let (stop, credentials) =
        (stop_signal()?, Credentials::require(config.tls.as_ref(), Role::Agent(&config.cluster))?);
    let mut meter = Meter::new(&config.host_root)?;
    let cluster = Cluster::new(&config.access).await?.everywhere();
    let nodes = Cache::new(ClusterNode::read).selecting(format!("metadata.name={node}"));
    let pods = Cache::new(Pod::read).selecting(format!("spec.nodeName={node},{UNFINISHED}"));
    let agent = Arc::new(Mutex::new(Agent::default()));

    let (counted, routes) =
        (agent.clone(), rpc::agent_routes(Service { agent: agent.clone(), cluster: config.cluster.clone() }));
    let listener = http::bind(config.agent_listen, "placers").await?;
    let metrics =
        move || metrics::gauge!("preheat_agent_table_version").set(counted.lock().learner.base.version as f64);
    http::serve_health(config.listen, || true, metrics).await?;

    let measuring = async {
        let (mut ticks, mut error_log) = (every(config.interval), ErrorLog::default());
        ticks.tick().await;
        loop {
            ticks.tick().await;
            let pods = Vec::from_iter(pods.items().into_values());
            if let Some(reading) = error_log.record("cannot measure the node", meter.read(&pods)) {
                agent.lock().observe(nodes.items().values().next(), &pods, &reading);
            }
        }
    };
    tokio::select! {
        () = http::serve_tls(listener, credentials, true, routes) => {}
        () = nodes.run(&cluster, "", |_, _, _| {}) => {}
        () = pods.run(&cluster, "", |_, _, _| {}) => {}
        () = federate(&agent, &config, &node, credentials) => {}
        _ = measuring => {}
        () = stop => {}
    }
    Ok(())
}

struct Service {
    agent: Arc<Mutex<Agent>>,
    cluster: String,
}

#[tonic::async_trait]
impl rpc::AgentService for Service {
    async fn measure(&self, request: Request<rpc::Nothing>) -> tonic::Result<Response<Measured>> {
        rpc::peer(&request).must_be(Role::Placer(&self.cluster))?;
        Ok(self.agent.lock().latest.clone().into())
    }
}

impl Agent {
    fn observe(&mut self, node_info: Option<&ClusterNode>, pods: &[Pod], Reading { report, slowdown }: &Reading) {
        self.latest = Measured::new(rand::random::<u64>().max(1), report);
        let Some(ClusterNode { node, .. }) = node_info else { return };
        let now = HashSet::from_iter(pods.iter().map(|pod| (pod.container.id, pod.is_evicted)));
        let before = self.pods.replace(now.clone()).unwrap_or_else(|| now.clone());
        let is_new = |has_left: bool| now.difference(&before).any(|(_, is_evicted)| *is_evicted == has_left);
        let containers = pods.iter().map(|pod| pod.container.clone()).collect();
        let info = NodeInfo::new(node.clone(), containers);
        let (usage, has_placement, has_migration) = (report.total, is_new(false), is_new(true));
        self.learner.observe(Observation { info: &info, usage, slowdown: *slowdown, has_placement, has_migration });
    }
}

/// Exchanges deltas and tables with the aggregator, and never returns. Deltas are sent once for each version of the
/// table, and accumulate while the aggregator is unreachable. A batch whose reply is lost is not sent again, because
/// the aggregator may already have applied it.
async fn federate(agent: &Mutex<Agent>, config: &PlacerConfig, node: &str, credentials: &Credentials) {
    let Some(address) = &config.aggregator else { return std::future::pending().await };
    let mut client = Client::new(address.clone(), Role::Aggregator, credentials);
    let (mut ticks, mut error_log, mut may_send) = (every(config.interval), ErrorLog::default(), false);
    loop {
        ticks.tick().await;
        let offer = {
            let mut agent = agent.lock();
            let version = agent.is_federated.then(|| agent.learner.base.version);
            let deltas = if may_send { agent.learner.take_deltas() } else { Vec::new() };
            Offer {
                cluster: config.cluster.clone(),
                node: node.into(),
                version,
                deltas: deltas.into_iter().map(Into::into).collect(),
            }
        };
        may_send &= offer.deltas.is_empty();
        let answer = client.sync(offer).await.and_then(|synced: Synced| {
            if !synced.rejection.is_empty() {
                tracing::warn!("the aggregator rejected this agent's Q-table deltas: {}", synced.rejection);
            }
            synced.table()
        });
        if let Some(table) = error_log.record("cannot sync the Q-table with the aggregator", answer).flatten() {
            let mut agent = agent.lock();
            // Deltas from before the first table arrived are not relative to that table, so they are discarded.
            if !std::mem::replace(&mut agent.is_federated, true) {
                agent.learner.take_deltas();
            }
            agent.learner.base = table.into();
            may_send = true;
        }
    }
}
