//! `preheat place aggregator`: takes the agents' deltas, stores the table, and hands it back.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use axum::Router;
use axum::extract::{Request, State};
use axum::response::Response;
use axum::routing::post;
use parking_lot::Mutex;
use preheat_storage::Store;
use tonic::Status;

use super::rpc::{self, Credentials, Offer, Peer, Role, Synced};
use super::{PlacerJob, Trouble, every, http, stop_signal};
use crate::{Aggregator, Table, key_of};

struct Federation {
    aggregator: Aggregator,
    /// The table, as it is sent.
    json: String,
    outcomes: BTreeMap<String, u64>,
}

type Shared = Arc<Mutex<Federation>>;

/// Runs until a signal.
#[tokio::main(flavor = "current_thread")]
pub async fn run_aggregator(job: PlacerJob, store: impl FnOnce() -> Result<Store>) -> Result<()> {
    let (stop, store) = (stop_signal()?, store()?);
    let credentials = Credentials::needed(job.tls.as_ref(), Role::Aggregator)?;
    // Starting afresh would overwrite what has been learnt.
    let stored = store.placement_table().await.with_context(|| format!("cannot read {}", store.database()))?;
    let table = stored.map(|text| Table::from_json(&text)).transpose();
    let table = table
        .context("cannot use the row of placement_table; delete it to begin again")?
        .unwrap_or_else(Table::shipped);
    let (json, aggregator) = (table.to_json(), Aggregator::new(table, job.averaging));
    let shared = Arc::new(Mutex::new(Federation { aggregator, json, outcomes: BTreeMap::new() }));

    let listener = http::bind(job.aggregator_listen, "agents and placers").await?;
    let counted = shared.clone();
    http::serve_health(job.listen, || true, move || counted.lock().metrics()).await?;
    let routes = Router::new().route(rpc::SYNC, post(sync)).with_state(shared.clone());
    let closing = async {
        let mut rounds = every(job.interval * Aggregator::INTERVALS_PER_ROUND.into());
        loop {
            rounds.tick().await;
            let mut federation = shared.lock();
            federation.aggregator.close_round();
            federation.json = federation.aggregator.table().to_json();
        }
    };
    let saving = async {
        let (mut rounds, mut trouble) =
            (every(job.interval * Aggregator::INTERVALS_PER_ROUND.into()), Trouble::default());
        loop {
            rounds.tick().await;
            let json = shared.lock().json.clone();
            trouble.note("cannot store the table", store.save_placement_table(&json).await.map_err(Into::into));
        }
    };
    tokio::select! {
        () = http::serve_tls(listener, credentials, true, routes) => {}
        _ = closing => {}
        _ = saving => {}
        () = stop => {}
    }
    let json = shared.lock().json.clone();
    Ok(store.save_placement_table(&json).await?)
}

async fn sync(State(shared): State<Shared>, request: Request) -> Response {
    rpc::unary(request, move |peer, offer| shared.lock().sync(peer, offer)).await
}

impl Federation {
    fn sync(&mut self, peer: &Peer, Offer { cluster, node, version, deltas }: Offer) -> Result<Synced, Status> {
        let is_reading = node.is_empty() && deltas.is_empty();
        let allowed = peer.must_be(if is_reading { Role::Placer(&cluster) } else { Role::Agent(&cluster) });
        allowed.inspect_err(|_| *self.outcomes.entry("denied".into()).or_default() += 1)?;
        let mut rejection = String::new();
        if !deltas.is_empty() {
            let agent = key_of(&format!("{}/{node}", cluster.to_ascii_lowercase()));
            let outcome = match self.aggregator.offer(agent, version.unwrap_or(u64::MAX), &deltas) {
                Ok(was_clipped) => (if was_clipped { "clipped" } else { "taken" }).to_owned(),
                Err(cause) => {
                    rejection = cause.to_string();
                    rejection.clone()
                }
            };
            *self.outcomes.entry(outcome).or_default() += 1;
        }
        let is_current = version == Some(self.aggregator.table().version);
        Ok(Synced { table: if is_current { String::new() } else { self.json.clone() }, rejection })
    }

    fn metrics(&self) -> Vec<(String, u64)> {
        let offers = self
            .outcomes
            .iter()
            .map(|(outcome, count)| (format!("aggregator_offers_total{{outcome=\"{outcome}\"}}"), *count));
        let table = self.aggregator.table();
        let gauges = [
            ("agents", self.aggregator.agents() as u64),
            ("table_version", table.version),
            ("table_visits", table.visits()),
        ];
        offers.chain(gauges.map(|(name, value)| (format!("aggregator_{name}"), value))).collect()
    }
}
