//! Sends a reply to where its caller asked, if the operator allows that host.

use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Result, anyhow};
use hyper::{Request, StatusCode};
use preheat_storage::Message;
use serde::Deserialize;
use ureq::Agent;
use ureq::tls::{RootCerts, TlsConfig};
use url::Url;

use super::AsyncRules;
use super::head::Head;

const TIMEOUT: Duration = Duration::from_secs(20);
const LONGEST_URL: usize = 2048;

/// It follows no redirect, which could lead to any host, and takes no proxy from the environment.
static AGENT: LazyLock<Agent> = LazyLock::new(|| {
    let tls = TlsConfig::builder().root_certs(RootCerts::PlatformVerifier);
    let config =
        Agent::config_builder().tls_config(tls.unversioned_rustls_crypto_provider(crate::server::provider()).build());
    let config = config.max_redirects(0).proxy(None).http_status_as_error(false).max_idle_connections(0);
    config.timeout_global(Some(TIMEOUT)).build().into()
});

/// `hooks.example`, `*.example` or `10.0.0.7:9000`. Without a port, only those of HTTP and HTTPS.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct CallbackHost {
    host: String,
    is_wildcard: bool,
    port: Option<u16>,
}

impl TryFrom<String> for CallbackHost {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let named = text.strip_prefix("*.").unwrap_or(&text);
        let url = Url::parse(&format!("http://{named}")).ok().filter(|_| !named.contains(['/', '@', '?', '#', '*']));
        let host = url.as_ref().and_then(Url::host_str).map(str::to_owned);
        let port = named.rsplit_once(':').and_then(|(_, port)| port.parse().ok());
        host.map(|host| Self { host, is_wildcard: named != text, port })
            .ok_or_else(|| format!(r#"expected a host, such as "hooks.example" or "127.0.0.1:9000", found {text:?}"#))
    }
}

impl CallbackHost {
    fn covers(&self, url: &Url) -> bool {
        let host =
            if self.is_wildcard { url.domain().and_then(|name| Some(name.split_once('.')?.1)) } else { url.host_str() };
        let port_fits =
            if self.port.is_some() { url.port_or_known_default() == self.port } else { url.port().is_none() };
        host == Some(&self.host) && port_fits
    }
}

/// The URL as it will be used, or what is wrong with it.
pub(super) fn allowed(text: &str, rules: &AsyncRules) -> Result<Url, &'static str> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https") && text.len() <= LONGEST_URL);
    let url = url.ok_or("is not an http or https URL of at most 2048 characters")?;
    if rules.callback_hosts.iter().any(|host| host.covers(&url)) {
        Ok(url)
    } else {
        Err("names a host that is not among async.callback_hosts")
    }
}

pub(super) async fn send(url: &str, reply: &Message, rules: &AsyncRules) -> Result<StatusCode> {
    // The operator may have changed their mind since the call was accepted.
    let url = allowed(url, rules).map_err(|cause| anyhow!("its URL {cause}"))?;
    let mut request = Request::post(url.as_str()).body(reply.body.clone())?;
    *request.headers_mut() = Head::read(reply)?.1;
    request.headers_mut().remove(hyper::header::HOST);
    Ok(tokio::task::spawn_blocking(|| AGENT.run(request).map(|response| response.status())).await??)
}

#[test]
fn only_listed_hosts_and_ports_are_allowed() {
    let hosts = ["Hooks.example", "*.team.example", "127.0.0.1:9000", "[::1]:80"];
    let callback_hosts = hosts.map(|host| host.to_owned().try_into().unwrap()).into();
    let rules = AsyncRules { callback_hosts, ..AsyncRules::default() };
    for url in ["https://HOOKS.example/a", "http://a.team.example", "http://127.0.0.1:9000/", "http://[::1]/"] {
        assert!(allowed(url, &rules).is_ok(), "{url}");
    }
    for url in [
        "http://hooks.example:22/",
        "http://hooks.example@other.example/",
        "http://hooks.example.other.example/",
        "http://other.example\\@hooks.example/",
        "http://team.example/",
        "http://127.0.0.1/",
        "ftp://hooks.example/",
    ] {
        assert!(allowed(url, &rules).is_err(), "{url}");
    }
}
