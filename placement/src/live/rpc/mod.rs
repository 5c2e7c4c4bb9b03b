//! gRPC with mutual TLS between placers, agents and the aggregator. placement.proto has the messages.

mod client;
mod credentials;

use axum::body::Body;
use axum::extract::Request;
use axum::response::Response;
use tonic::Status;
use tonic::server::Grpc;
use tonic_prost::ProstCodec;

pub(super) use self::client::Client;
pub use self::credentials::Credentials;
pub(super) use self::credentials::{Peer, Role};
use crate::{ContainerId, Delta, Report, Table, Usage};

pub(super) const SYNC: &str = "/preheat.placement.Aggregator/Sync";
pub(super) const MEASURE: &str = "/preheat.placement.Agent/Measure";
const LARGEST_MESSAGE: usize = 256 << 10;

#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct Offer {
    #[prost(string, tag = 1)]
    pub(super) cluster: String,
    /// Empty from a placer, which only reads.
    #[prost(string, tag = 2)]
    pub(super) node: String,
    /// Of the table that the sender has. Nothing if that is not the aggregator's.
    #[prost(uint64, optional, tag = 3)]
    pub(super) version: Option<u64>,
    #[prost(message, repeated, tag = 4)]
    pub(super) deltas: Vec<Delta>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct Synced {
    /// As JSON. Empty if the sender has the latest.
    #[prost(string, tag = 1)]
    pub(super) table: String,
    /// Why the deltas were not taken.
    #[prost(string, tag = 2)]
    pub(super) rejection: String,
}

impl Synced {
    /// Nothing if ours is the latest.
    pub(super) fn table(&self) -> anyhow::Result<Option<Table>> {
        (!self.table.is_empty()).then(|| Table::from_json(&self.table)).transpose()
    }
}

#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct Measured {
    /// It changes with each measurement. 0 is none.
    #[prost(uint64, tag = 1)]
    pub(super) serial: u64,
    #[prost(float, repeated, tag = 2)]
    total: Vec<f32>,
    #[prost(fixed64, repeated, tag = 3)]
    containers: Vec<u64>,
    /// Four for each container.
    #[prost(float, repeated, tag = 4)]
    usage: Vec<f32>,
}

impl Measured {
    pub(super) fn new(serial: u64, report: &Report) -> Self {
        let containers = report.containers.iter().map(|container| container.0.0).collect();
        let usage = report.containers.iter().flat_map(|container| container.1).collect();
        Self { serial, total: report.total.into(), containers, usage }
    }

    /// Nothing if it makes no sense.
    pub(super) fn report(&self) -> Option<Report> {
        let is_sound = self.total.iter().chain(&self.usage).all(|amount| (0.0..1e18).contains(amount));
        let containers =
            self.containers.iter().map(|id| ContainerId(*id)).zip(self.usage.as_chunks().0.iter().copied());
        let total = Usage::try_from(self.total.as_slice()).ok().filter(|_| is_sound && self.serial > 0)?;
        Some(Report { total, containers: containers.collect() })
    }
}

/// Answers one call.
pub(super) async fn unary<Q, A>(request: Request, answer: impl Fn(&Peer, Q) -> Result<A, Status> + Send) -> Response
where
    Q: prost::Message + Default + 'static,
    A: prost::Message + 'static,
{
    let peer = request.extensions().get::<Peer>().cloned().unwrap_or_default();
    let answer = move |asked: tonic::Request<Q>| std::future::ready(answer(&peer, asked.into_inner()).map(Into::into));
    let mut server = Grpc::new(ProstCodec::default()).max_decoding_message_size(LARGEST_MESSAGE);
    server.unary(tower::service_fn(answer), request).await.map(Body::new)
}
