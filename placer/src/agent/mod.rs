//! `preheat place agent`: measures one node for the placer, and learns from what happens there.

mod cgroups;
mod meter;

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;
use preheat_cluster::{Cache, Cluster};
use preheat_placement::{Account, ContainerId, Learner, Observation};
use tonic::{Request, Response};

use self::meter::{Meter, Reading};
use super::objects::{Machine, Pod, UNFINISHED};
use super::rpc::{self, Client, Credentials, Measured, Offer, Role, Synced};
use super::{PlacerConfig, Trouble, every, http, stop_signal};

#[derive(Default)]
struct Agent {
    learner: Learner,
    /// Whether its table is the aggregator's.
    is_federated: bool,
    latest: Measured,
    /// The pods of the last round, and whether each had been evicted.
    pods: Option<HashSet<(ContainerId, bool)>>,
}

/// Runs until a signal.
#[tokio::main(flavor = "current_thread")]
pub async fn run_agent(job: PlacerConfig, node: String) -> Result<()> {
    let (stop, credentials) = (stop_signal()?, Credentials::needed(job.tls.as_ref(), Role::Agent(&job.cluster))?);
    let mut meter = Meter::new(&job.host_root)?;
    let cluster = Cluster::new(&job.access).await?.everywhere();
    let machines = Cache::new(Machine::read).selecting(format!("metadata.name={node}"));
    let pods = Cache::new(Pod::read).selecting(format!("spec.nodeName={node},{UNFINISHED}"));
    let agent = Arc::new(Mutex::new(Agent::default()));

    let (counted, routes) =
        (agent.clone(), rpc::agent_routes(Service { agent: agent.clone(), cluster: job.cluster.clone() }));
    let listener = http::bind(job.agent_listen, "placers").await?;
    let metrics =
        move || metrics::gauge!("preheat_agent_table_version").set(counted.lock().learner.base().version as f64);
    http::serve_health(job.listen, || true, metrics).await?;

    let measuring = async {
        let (mut ticks, mut trouble) = (every(job.interval), Trouble::default());
        ticks.tick().await;
        loop {
            ticks.tick().await;
            let pods = Vec::from_iter(pods.items().into_values());
            if let Some(reading) = trouble.note("cannot measure the node", meter.read(&pods)) {
                agent.lock().observe(machines.items().values().next(), &pods, &reading);
            }
        }
    };
    tokio::select! {
        () = http::serve_tls(listener, credentials, true, routes) => {}
        () = machines.run(&cluster, "", |_, _, _| {}) => {}
        () = pods.run(&cluster, "", |_, _, _| {}) => {}
        () = federate(&agent, &job, &node, credentials) => {}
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
    fn observe(&mut self, machine: Option<&Machine>, pods: &[Pod], Reading { report, slowdown }: &Reading) {
        self.latest = Measured::new(rand::random::<u64>().max(1), report);
        let Some(Machine { node, .. }) = machine else { return };
        let now = HashSet::from_iter(pods.iter().map(|pod| (pod.container.id, pod.is_evicted)));
        let before = self.pods.replace(now.clone()).unwrap_or_else(|| now.clone());
        let is_new = |has_left: bool| now.difference(&before).any(|(_, is_evicted)| *is_evicted == has_left);
        let containers = pods.iter().map(|pod| pod.container.clone()).collect();
        let account = Account::new(node.clone(), containers);
        let (usage, has_gained, has_shed) = (report.total, is_new(false), is_new(true));
        self.learner.observe(Observation { account: &account, usage, slowdown: *slowdown, has_gained, has_shed });
    }
}

/// Never returns. Deltas are sent once for each version of the table, and wait while the aggregator is away.
async fn federate(agent: &Mutex<Agent>, job: &PlacerConfig, node: &str, credentials: &Credentials) {
    let Some(address) = &job.aggregator else { return std::future::pending().await };
    let mut client = Client::new(address.clone(), Role::Aggregator, credentials);
    let (mut ticks, mut trouble, mut may_send) = (every(job.interval), Trouble::default(), false);
    loop {
        ticks.tick().await;
        let offer = {
            let mut agent = agent.lock();
            let version = agent.is_federated.then(|| agent.learner.base().version);
            let deltas = if may_send { agent.learner.take_deltas() } else { Vec::new() };
            Offer {
                cluster: job.cluster.clone(),
                node: node.into(),
                version,
                deltas: deltas.into_iter().map(Into::into).collect(),
            }
        };
        may_send &= offer.deltas.is_empty();
        let answer = client.sync(offer).await.and_then(|synced: Synced| {
            if !synced.rejection.is_empty() {
                tracing::warn!("the aggregator did not take our deltas: {}", synced.rejection);
            }
            synced.table()
        });
        if let Some(table) = trouble.note("the aggregator", answer).flatten() {
            let mut agent = agent.lock();
            // What was learnt before the first table is no change to that.
            if !std::mem::replace(&mut agent.is_federated, true) {
                agent.learner.take_deltas();
            }
            agent.learner.adopt(table.into());
            may_send = true;
        }
    }
}
