//! The HTTP client of downloads, Prometheus queries and live runs.

use std::sync::Arc;
use std::time::Duration;

use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Proxy};
use url::{Host, Url};

/// It trusts the system's certificates, takes the usual proxy variables except for loopback, and
/// treats no status as an error.
pub(crate) fn agent(url: &Url) -> Agent {
    #[expect(deprecated, reason = "the database driver brings ring, and a second provider only slows the build")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let tls = TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).unversioned_rustls_crypto_provider(provider);
    let is_loopback = match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    };
    let config = Agent::config_builder().tls_config(tls.build()).http_status_as_error(false);
    let config = config.proxy(Proxy::try_from_env().filter(|_| !is_loopback));
    config.timeout_connect(Some(Duration::from_secs(10))).build().into()
}

/// Without its password and query.
pub(crate) fn shown(url: &Url) -> String {
    format!("{}{}", url.origin().ascii_serialization(), url.path().trim_end_matches('/'))
}
