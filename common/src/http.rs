//! The HTTP client for Prometheus queries, OpenFaaS requests and downloads.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};
use ureq::tls::{PemItem, RootCerts, TlsConfig, parse_pem};
use ureq::{Agent, Proxy};
use url::{Host, Url};

/// The credentials for a server. Their files are read for every request, so that they can be rotated.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Login {
    /// No credentials are sent.
    #[default]
    Anonymous,
    /// A user name, and the file that holds the password.
    Basic(String, PathBuf),
    /// The file that holds a bearer token.
    Bearer(PathBuf),
}

impl Login {
    /// Returns the name and value of the authorization header, or `None` if the login is anonymous.
    pub fn header(&self) -> Result<Option<(String, String)>> {
        let read = |path: &Path| {
            let text = fs::read_to_string(path).context("cannot read the password or token file")?;
            anyhow::Ok(text.trim_start_matches('\u{feff}').trim().to_owned())
        };
        let value = match self {
            Self::Anonymous => return Ok(None),
            Self::Basic(user, path) => format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{}", read(path)?))),
            Self::Bearer(path) => format!("Bearer {}", read(path)?),
        };
        Ok(Some(("authorization".into(), value)))
    }
}

/// Returns a client that trusts the system's certificates, honours the standard proxy variables except for loopback
/// addresses, and does not treat any HTTP status as an error.
pub fn agent(url: &Url) -> Agent {
    with_roots(url, RootCerts::PlatformVerifier)
}

/// Like [`agent`], but if a PEM file is given, trusts its certificates in place of the system's.
pub fn agent_trusting(url: &Url, ca_file: Option<&Path>) -> Result<Agent> {
    let Some(path) = ca_file else { return Ok(agent(url)) };
    let text = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let certificate = |item| if let Ok(PemItem::Certificate(certificate)) = item { Some(certificate) } else { None };
    let roots =
        Vec::from_iter(parse_pem(text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text)).map_while(certificate));
    ensure!(!roots.is_empty(), "{} holds no certificate in PEM form", path.display());
    Ok(with_roots(url, roots.into()))
}

/// The cryptography provider for every TLS connection.
#[expect(deprecated, reason = "the database driver brings ring, and a second provider only slows the build")]
pub fn crypto_provider() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn with_roots(url: &Url, roots: RootCerts) -> Agent {
    let tls = TlsConfig::builder().root_certs(roots).unversioned_rustls_crypto_provider(crypto_provider());
    let is_loopback = match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    };
    let config = Agent::config_builder().tls_config(tls.build()).http_status_as_error(false);
    let config = config.proxy(Proxy::try_from_env().filter(|_| !is_loopback));
    config.timeout_connect(Some(Duration::from_secs(10))).build().into()
}

/// Formats a URL for display, without its credentials and query.
pub fn display_url(url: &Url) -> String {
    format!("{}{}", url.origin().ascii_serialization(), url.path().trim_end_matches('/'))
}
