//! The gateway's own settings, and those of each function. All of them can change while the gateway runs.

mod access;
mod async_calls;
mod certificates;
mod host;
mod http;
mod peers;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;

use ipnet::IpNet;
use preheat_backends::Backend;
use preheat_core::{Duration, Settings};
use schemars::JsonSchema;
use serde::Deserialize;

pub use self::access::{RateLimit, TokenHash};
pub use self::async_calls::{AsyncConfig, CallbackHost, Retry};
pub use self::certificates::CertificateFiles;
pub use self::host::HostName;
pub use self::http::{HttpConfig, Protocol, RemoteTarget, RequestPath, WaitingPage, WarmUp};
pub use self::peers::{Member, Peers};

/// The only OpenFaaS namespace that Preheat has. OpenFaaS tools append it to a function's name.
pub const NAMESPACE: &str = "openfaas-fn";

/// Removes the [`NAMESPACE`] suffix from a function's name, if it has one.
pub fn without_namespace(name: &str) -> &str {
    name.strip_suffix(NAMESPACE).and_then(|name| name.strip_suffix('.')).unwrap_or(name)
}

/// The complete definition of a function.
#[derive(Clone)]
pub struct Definition {
    /// The function's name.
    pub name: Arc<str>,
    /// The settings of the function's pool.
    pub settings: Settings,
    /// How calls reach the function.
    pub http: Arc<HttpConfig>,
    /// The backend that runs the function's instances.
    pub backend: Arc<dyn Backend>,
}

/// The gateway's own settings.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct GatewayConfig {
    /// The proxies whose forwarding headers, such as `X-Forwarded-For`, are trusted.
    pub trusted_proxies: Vec<IpNet>,
    /// The limits on callers' connections and requests.
    pub limits: Limits,
    /// How asynchronous calls are stored and delivered.
    pub asynchronous: AsyncConfig,
    /// The TLS certificates. The first is also used for names that no certificate matches.
    pub certificates: Vec<CertificateFiles>,
    /// The cap on the memory of all instances that are warm without a call.
    pub budget_mb: Option<u64>,
    /// The hard limits on the memory of all instances, by device. A limit that needs no `device` has the empty name.
    pub memory_limits: BTreeMap<String, u32>,
    /// The file that gets a line for each call.
    pub access_log: Option<PathBuf>,
    /// The gateways of the cluster, or `None` if this gateway runs alone.
    pub peers: Option<Peers>,
}

/// The limits on callers' connections and requests.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct Limits {
    /// The most connections from callers that may be open at once.
    pub connections: u32,
    /// The largest size of the request line and the headers together.
    pub header_kb: u32,
    /// How long a caller may take to send its headers, pause in an upload, or read nothing.
    pub client_timeout: Duration,
    /// The largest body of a request that is routed by its `model`. The whole body is held in memory.
    pub model_body_mb: u32,
}

impl Limits {
    /// The most that all bodies which are routed by their `model` may hold together.
    pub const ALL_MODEL_BODIES_MB: u32 = 1024;
}

impl Default for Limits {
    fn default() -> Self {
        // An idle connection is also kept for `client_timeout`. That is longer than a load balancer's usual minute, so
        // that the load balancer closes the connection first.
        Self { connections: 10_000, header_kb: 64, client_timeout: Duration::from_secs(75), model_body_mb: 128 }
    }
}

impl GatewayConfig {
    /// Puts a function under its device's memory limit. One that was deployed before the devices changed goes under
    /// the first, so that it is still served and still counted.
    pub(crate) fn limit_memory(&self, Definition { settings, http, .. }: &mut Definition) {
        let own = self.memory_limits.get_key_value(settings.device.as_deref().unwrap_or_default());
        if let Some((device, limit_mb)) = own.or(self.memory_limits.first_key_value()).filter(|_| http.remote.is_none())
        {
            settings.device = Some(device.clone()).filter(|device| !device.is_empty());
            settings.memory_limit_mb = Some(*limit_mb);
        }
    }

    pub(crate) fn trusts(&self, address: IpAddr) -> bool {
        self.trusted_proxies.iter().any(|range| range.contains(&address))
    }
}
