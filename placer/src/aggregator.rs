//! `preheat place aggregator`: averages the agents' deltas into the Q-table, stores the table, and serves it.

use std::sync::Arc;

use anyhow::{Context, Result};
use metrics::{counter, gauge};
use parking_lot::Mutex;
use preheat_placement::{Aggregator, Table, stable_hash};
use preheat_storage::Store;
use tonic::{Request, Response, Status};

use super::rpc::{self, Credentials, Offer, Peer, Role, Synced};
use super::{ErrorLog, PlacerConfig, every, http, stop_signal};

struct Federation {
    aggregator: Aggregator,
    /// The current table, serialised for sending and storing.
    json: String,
}

type Shared = Arc<Mutex<Federation>>;

/// Runs the aggregator until SIGTERM or Ctrl-C.
#[tokio::main(flavor = "current_thread")]
pub async fn run_aggregator(config: PlacerConfig, store: impl FnOnce() -> Result<Store>) -> Result<()> {
    let (stop, store) = (stop_signal()?, store()?);
    let credentials = Credentials::require(config.tls.as_ref(), Role::Aggregator)?;
    // A table that cannot be read is an error, because starting afresh would overwrite what has been learned.
    let stored = store.placement_table().await.with_context(|| format!("cannot read {}", store.database()))?;
    let table = stored.map(|text| Table::from_json(&text)).transpose();
    let table = table
        .context(
            "cannot use the stored Q-table; delete the row in placement_table to start again from the built-in table",
        )?
        .unwrap_or_else(Table::shipped);
    let (json, aggregator) = (table.to_json(), Aggregator::new(table, config.averaging));
    let shared = Arc::new(Mutex::new(Federation { aggregator, json }));

    let listener = http::bind(config.aggregator_listen, "agents and placers").await?;
    let counted = shared.clone();
    http::serve_health(config.listen, || true, move || counted.lock().record_metrics()).await?;
    let routes = rpc::aggregator_routes(Service(shared.clone()));
    let closing = async {
        let mut rounds = every(config.interval * Aggregator::INTERVALS_PER_ROUND.into());
        loop {
            rounds.tick().await;
            let mut federation = shared.lock();
            federation.aggregator.close_round();
            federation.json = federation.aggregator.table().to_json();
        }
    };
    let saving = async {
        let (mut rounds, mut error_log) =
            (every(config.interval * Aggregator::INTERVALS_PER_ROUND.into()), ErrorLog::default());
        loop {
            rounds.tick().await;
            let json = shared.lock().json.clone();
            error_log.record("cannot store the Q-table", store.save_placement_table(&json).await.map_err(Into::into));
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

struct Service(Shared);

#[tonic::async_trait]
impl rpc::AggregatorService for Service {
    async fn sync(&self, request: Request<Offer>) -> Result<Response<Synced>, Status> {
        self.0.lock().sync(&rpc::peer(&request), request.into_inner()).map(Response::new)
    }
}

impl Federation {
    fn sync(&mut self, peer: &Peer, Offer { cluster, node, version, deltas }: Offer) -> Result<Synced, Status> {
        let is_reading = node.is_empty() && deltas.is_empty();
        let allowed = peer.must_be(if is_reading { Role::Placer(&cluster) } else { Role::Agent(&cluster) });
        allowed.inspect_err(|_| count_offer("denied"))?;
        let mut rejection = String::new();
        if !deltas.is_empty() {
            let agent = stable_hash(&format!("{}/{node}", cluster.to_ascii_lowercase()));
            let deltas = Vec::from_iter(deltas.into_iter().map(Into::into));
            match self.aggregator.offer(agent, version.unwrap_or(u64::MAX), &deltas) {
                Ok(was_clipped) => count_offer(if was_clipped { "clipped" } else { "taken" }),
                Err(cause) => {
                    rejection = cause.to_string();
                    count_offer(&rejection);
                }
            }
        }
        let is_current = version == Some(self.aggregator.table().version);
        Ok(Synced { table: if is_current { String::new() } else { self.json.clone() }, rejection })
    }

    fn record_metrics(&self) {
        gauge!("preheat_aggregator_agents").set(self.aggregator.agents() as f64);
        gauge!("preheat_aggregator_table_version").set(self.aggregator.table().version as f64);
        gauge!("preheat_aggregator_table_visits").set(self.aggregator.table().visits() as f64);
    }
}

fn count_offer(outcome: &str) {
    counter!("preheat_aggregator_offers_total", "outcome" => outcome.to_owned()).increment(1);
}
