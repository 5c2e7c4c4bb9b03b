//! What holds for all functions, and can change while the gateway runs.

use std::net::IpAddr;

use ipnet::IpNet;
use preheat_core::Span;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{AsyncRules, CertificateFiles, Peers};

/// The gateway's own settings.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rules {
    /// Whose word on the caller is taken.
    pub trusted_proxies: Vec<IpNet>,
    /// What a caller may take up.
    pub limits: Limits,
    /// How calls are kept for later.
    pub asynchronous: AsyncRules,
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
    pub client_timeout: Span,
}

impl Default for Limits {
    fn default() -> Self {
        // An unused connection is kept as long: more than a load balancer's usual minute, so that it closes first.
        Self { connections: 10_000, header_kb: 64, client_timeout: Span::from_secs(75) }
    }
}

impl Rules {
    pub(crate) fn trusts(&self, address: IpAddr) -> bool {
        self.trusted_proxies.iter().any(|range| range.contains(&address))
    }
}
