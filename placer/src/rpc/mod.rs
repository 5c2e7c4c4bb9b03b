//! gRPC with mutual TLS between placers, agents and the aggregator. placement.proto has the messages.

mod client;
mod credentials;

#[allow(unreachable_pub)]
mod proto {
    tonic::include_proto!("preheat.placement");
}

use axum::Router;
use preheat_placement::{ContainerId, Delta, Report, Table, Usage};

pub(super) use self::client::Client;
pub use self::credentials::Credentials;
pub(super) use self::credentials::{Peer, Role};
pub(super) use self::proto::agent_server::Agent as AgentService;
pub(super) use self::proto::aggregator_server::Aggregator as AggregatorService;
pub(super) use self::proto::{Measured, Nothing, Offer, Synced};

const MAX_MESSAGE: usize = 256 << 10;

pub(super) fn agent_routes(agent: impl AgentService) -> Router {
    Router::new().fallback_service(proto::agent_server::AgentServer::new(agent).max_decoding_message_size(MAX_MESSAGE))
}

pub(super) fn aggregator_routes(aggregator: impl AggregatorService) -> Router {
    let server = proto::aggregator_server::AggregatorServer::new(aggregator);
    Router::new().fallback_service(server.max_decoding_message_size(MAX_MESSAGE))
}

/// Returns the sender of a request, as identified by its certificate.
pub(super) fn peer<T>(request: &tonic::Request<T>) -> Peer {
    request.extensions().get().cloned().unwrap_or_default()
}

impl From<Delta> for proto::Delta {
    fn from(Delta { entry, change, visits }: Delta) -> Self {
        Self { entry, change, visits }
    }
}

impl From<proto::Delta> for Delta {
    fn from(proto::Delta { entry, change, visits }: proto::Delta) -> Self {
        Self { entry, change, visits }
    }
}

impl Synced {
    /// Returns the new table, or `None` if the caller already has the latest.
    pub(super) fn table(&self) -> anyhow::Result<Option<Table>> {
        (!self.table.is_empty()).then(|| Table::from_json(&self.table)).transpose()
    }
}

impl Measured {
    pub(super) fn new(serial: u64, report: &Report) -> Self {
        let containers = report.containers.iter().map(|container| container.0.0).collect();
        let usage = report.containers.iter().flat_map(|container| container.1).collect();
        Self { serial, total: report.total.into(), containers, usage }
    }

    /// Returns the report, or `None` if nothing has been measured yet or the values are invalid.
    pub(super) fn report(&self) -> Option<Report> {
        let is_valid = self.total.iter().chain(&self.usage).all(|amount| (0.0..1e18).contains(amount));
        let containers =
            self.containers.iter().map(|id| ContainerId(*id)).zip(self.usage.as_chunks().0.iter().copied());
        let total = Usage::try_from(self.total.as_slice()).ok().filter(|_| is_valid && self.serial > 0)?;
        Some(Report { total, containers: containers.collect() })
    }
}
