//! Prometheus as the source of demand.

mod answer;
mod client;
mod collector;
mod counter;
mod counters;
mod pods;
mod queries;
mod source;
mod targets;

use std::collections::BTreeMap;
use std::path::PathBuf;

use preheat_core::Span;
use serde::{Deserialize, Serialize};

use crate::http::Login;

pub use self::answer::{Answer, Partial, Series, by_process};
pub use self::client::Client;
pub(crate) use self::collector::collect;
pub use self::counter::Counter;
pub use self::counters::scraped_demand;
pub use self::queries::{Preset, Queries};
pub use self::targets::{Target, Targets};

/// Where demand comes from when no gateway of ours sees the calls.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PrometheusOptions {
    /// The server, without `/api/v1`.
    pub url: String,
    /// What it is asked.
    pub queries: Queries,
    /// The longest from a call's end until it shows.
    pub lag: Span,
    /// Who asks.
    pub login: Login,
    /// Certificates that its own must lead to, in place of the system's.
    pub ca_file: Option<PathBuf>,
    /// Sent with every query.
    pub headers: BTreeMap<String, String>,
}
