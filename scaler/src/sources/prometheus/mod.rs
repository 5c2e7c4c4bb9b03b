//! Prometheus as the source of demand.

mod collector;
mod counters;
mod pods;
mod source;

use std::collections::BTreeMap;
use std::path::PathBuf;

use preheat_common::http::Login;
use preheat_core::Duration;
use preheat_traces::prometheus::Queries;
use serde::{Deserialize, Serialize};

pub(crate) use self::collector::collect;

/// The Prometheus server that demand is read from when no Preheat gateway sees the calls.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PrometheusOptions {
    /// The server's URL, without `/api/v1`.
    pub url: String,
    /// The queries that are sent to the server.
    pub queries: Queries,
    /// The longest time from the end of a call until it shows in Prometheus.
    pub lag: Duration,
    /// The credentials for the server.
    pub login: Login,
    /// The CA certificates that verify the server. `None` means the system's certificates.
    pub ca_file: Option<PathBuf>,
    /// The headers that are sent with every query.
    pub headers: BTreeMap<String, String>,
}
