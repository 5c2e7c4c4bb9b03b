//! What the gateway is told: its own settings, and those of each function. All of it can change while it runs.

mod access;
mod async_calls;
mod certificates;
mod http;
mod peers;

use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;
use preheat_backends::Backend;
use preheat_core::{Duration, Settings};
use schemars::JsonSchema;
use serde::Deserialize;

pub use self::access::{RateLimit, TokenHash};
pub use self::async_calls::{AsyncConfig, CallbackHost, Retry};
pub use self::certificates::CertificateFiles;
pub use self::http::{HostName, HttpConfig, Protocol, RemoteTarget, RequestPath, WarmUp};
pub use self::peers::{Member, Peers};

/// The one namespace of OpenFaaS that there is. Its tools append it to a function's name.
pub const NAMESPACE: &str = "openfaas-fn";

/// A name without the [`NAMESPACE`] that may follow it.
pub fn without_namespace(name: &str) -> &str {
    name.strip_suffix(NAMESPACE).and_then(|name| name.strip_suffix('.')).unwrap_or(name)
}

/// A function, whole.
#[derive(Clone)]
pub struct Definition {
    /// Its name.
    pub name: Arc<str>,
    /// How its pool behaves.
    pub settings: Settings,
    /// How its calls get to it.
    pub http: Arc<HttpConfig>,
    /// What runs it.
    pub backend: Arc<dyn Backend>,
}

/// The gateway's own settings.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct GatewayConfig {
    /// Whose word on the caller is taken.
    pub trusted_proxies: Vec<IpNet>,
    /// What a caller may take up.
    pub limits: Limits,
    /// How calls are kept for later.
    pub asynchronous: AsyncConfig,
    /// For TLS. The first also serves names that none is for.
    pub certificates: Vec<CertificateFiles>,
    /// The cap on the memory of all instances that are warm without a call.
    pub budget_mb: Option<u64>,
    /// Where there can be several gateways.
    pub peers: Option<Peers>,
}

/// What a caller may take up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct Limits {
    /// Callers' connections at once.
    pub connections: u32,
    /// The request line and headers together.
    pub header_kb: u32,
    /// How long a caller may take over its headers, pause in an upload, or read nothing.
    pub client_timeout: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        // An unused connection is kept as long: more than a load balancer's usual minute, so that it closes first.
        Self { connections: 10_000, header_kb: 64, client_timeout: Duration::from_secs(75) }
    }
}

impl GatewayConfig {
    pub(crate) fn trusts(&self, address: IpAddr) -> bool {
        self.trusted_proxies.iter().any(|range| range.contains(&address))
    }
}
