//! Polls each agent for its node's load, and the aggregator for the Q-table.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::Context;
use preheat_placement::LoadForecaster;
use tokio::task::{JoinHandle, block_in_place};

use super::Shared;
use crate::rpc::{Client, Credentials, Measured, Offer, Role, Synced};
use crate::{ErrorLog, every};

/// Polls each agent in a task of its own, so that a slow agent does not delay the others.
pub(super) async fn follow_agents(
    shared: Arc<Shared>,
    credentials: Credentials,
    mut forecaster: Option<Box<dyn LoadForecaster>>,
) {
    let (mut ticks, mut tasks) =
        (every(shared.config.interval), HashMap::<(String, SocketAddr), JoinHandle<()>>::new());
    loop {
        ticks.tick().await;
        let mut earlier = std::mem::take(&mut tasks);
        for agent in agents(&shared) {
            let client = || Client::new(agent.1.to_string(), Role::Agent(&shared.config.cluster), &credentials);
            let task = || {
                earlier
                    .remove(&agent)
                    .unwrap_or_else(|| tokio::spawn(poll_agent(shared.clone(), agent.0.clone(), client())))
            };
            tasks.entry(agent.clone()).or_insert_with(task);
        }
        earlier.values().for_each(JoinHandle::abort);
        block_in_place(|| shared.view.lock().placer.close_round(forecaster.as_deref_mut()));
    }
}

/// Returns the node and the address of each agent. Only pods in the placer's own namespace are trusted as agents.
fn agents(shared: &Shared) -> Vec<(String, SocketAddr)> {
    let agent_pods =
        shared.pods.filter(|key, pod| pod.agent.is_some() && key.namespace == shared.cluster.own_namespace());
    let agents = agent_pods.values().filter_map(|pod| {
        let (_, address) = pod.agent.as_ref().filter(|agent| agent.0 == shared.config.scheduler && pod.is_ready)?;
        Some((pod.node.clone()?, SocketAddr::new(address.parse().ok()?, shared.config.agent_listen.port())))
    });
    agents.collect()
}

async fn poll_agent(shared: Arc<Shared>, name: String, mut client: Client) {
    let (mut ticks, mut error_log, mut serial) = (every(shared.config.interval), ErrorLog::default(), 0);
    let subject = format!("cannot get the load from the agent on {name}");
    loop {
        ticks.tick().await;
        let answer = client.measure().await.and_then(|measured: Measured| {
            let is_new = std::mem::replace(&mut serial, measured.serial) != measured.serial && serial > 0;
            is_new.then(|| measured.report().context("the agent sent invalid measurements")).transpose()
        });
        if let Some(report) = error_log.record(&subject, answer).flatten() {
            let placer = &mut shared.view.lock().placer;
            placer.state.find(&name).into_iter().for_each(|node| placer.report(node, &report));
        }
    }
}

/// Polls the aggregator for the Q-table. While the aggregator is unreachable, the last table stays in use.
pub(super) async fn follow_table(shared: Arc<Shared>, credentials: Credentials) {
    let Some(address) = &shared.config.aggregator else { return };
    let mut client = Client::new(address.clone(), Role::Aggregator, &credentials);
    let (mut ticks, mut error_log, mut version) = (every(shared.config.interval), ErrorLog::default(), None);
    loop {
        ticks.tick().await;
        let answer = client.sync(Offer { cluster: shared.config.cluster.clone(), version, ..Offer::default() }).await;
        if let Some(table) = error_log
            .record("cannot sync the Q-table with the aggregator", answer.and_then(|synced: Synced| synced.table()))
            .flatten()
        {
            version = Some(table.version);
            shared.view.lock().placer.tables = vec![table.into()];
        }
    }
}
