//! What the placer asks of the others: each node's load of its agent, and the table of the aggregator.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::Context;
use preheat_placement::LoadForecaster;
use tokio::task::{JoinHandle, block_in_place};

use super::Shared;
use crate::rpc::{Client, Credentials, Measured, Offer, Role, Synced};
use crate::{Trouble, every};

/// Each agent has a task of its own, so that a slow one holds up no other.
pub(super) async fn follow_agents(
    shared: Arc<Shared>,
    credentials: Credentials,
    mut forecaster: Option<Box<dyn LoadForecaster>>,
) {
    let (mut ticks, mut tasks) = (every(shared.job.interval), HashMap::<(String, SocketAddr), JoinHandle<()>>::new());
    loop {
        ticks.tick().await;
        let mut earlier = std::mem::take(&mut tasks);
        for agent in agents(&shared) {
            let client = || Client::new(agent.1.to_string(), Role::Agent(&shared.job.cluster), &credentials);
            let task = || {
                earlier.remove(&agent).unwrap_or_else(|| tokio::spawn(ask(shared.clone(), agent.0.clone(), client())))
            };
            tasks.entry(agent.clone()).or_insert_with(task);
        }
        earlier.values().for_each(JoinHandle::abort);
        block_in_place(|| shared.view.lock().placer.close_round(forecaster.as_deref_mut()));
    }
}

/// Only a pod in our own namespace is believed to be one.
fn agents(shared: &Shared) -> Vec<(String, SocketAddr)> {
    let at_home = shared.pods.filter(|key, pod| pod.agent.is_some() && key.namespace == shared.cluster.own_namespace());
    let agents = at_home.values().filter_map(|pod| {
        let (_, address) = pod.agent.as_ref().filter(|agent| agent.0 == shared.job.scheduler && pod.is_ready)?;
        Some((pod.node.clone()?, SocketAddr::new(address.parse().ok()?, shared.job.agent_listen.port())))
    });
    agents.collect()
}

async fn ask(shared: Arc<Shared>, name: String, mut client: Client) {
    let (mut ticks, mut trouble, mut serial) = (every(shared.job.interval), Trouble::default(), 0);
    let subject = format!("the agent on {name}");
    loop {
        ticks.tick().await;
        let answer = client.measure().await.and_then(|measured: Measured| {
            let is_new = std::mem::replace(&mut serial, measured.serial) != measured.serial && serial > 0;
            is_new.then(|| measured.report().context("its figures make no sense")).transpose()
        });
        if let Some(report) = trouble.note(&subject, answer).flatten() {
            let placer = &mut shared.view.lock().placer;
            placer.ledger.find(&name).into_iter().for_each(|node| placer.report(node, &report));
        }
    }
}

/// While the aggregator is away, the last table stays.
pub(super) async fn follow_table(shared: Arc<Shared>, credentials: Credentials) {
    let Some(address) = &shared.job.aggregator else { return };
    let mut client = Client::new(address.clone(), Role::Aggregator, &credentials);
    let (mut ticks, mut trouble, mut version) = (every(shared.job.interval), Trouble::default(), None);
    loop {
        ticks.tick().await;
        let answer = client.sync(Offer { cluster: shared.job.cluster.clone(), version, ..Offer::default() }).await;
        if let Some(table) = trouble.note("the aggregator", answer.and_then(|synced: Synced| synced.table())).flatten()
        {
            version = Some(table.version);
            shared.view.lock().placer.tables = vec![table.into()];
        }
    }
}
