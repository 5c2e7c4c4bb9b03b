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

/// Where demand comes from when no gateway of ours sees the calls.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PrometheusOptions {
    /// The server, without `/api/v1`.
    pub url: String,
    /// What it is asked.
    pub queries: Queries,
    /// The longest from a call's end until it shows.
    pub lag: Duration,
    /// Who asks.
    pub login: Login,
    /// Certificates that its own must lead to, in place of the system's.
    pub ca_file: Option<PathBuf>,
    /// Sent with every query.
    pub headers: BTreeMap<String, String>,
}
