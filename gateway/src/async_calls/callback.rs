//! Sends a reply to the caller's callback URL, if the operator allows that host.

use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Result, anyhow};
use hyper::{Request, StatusCode};
use preheat_common::http::crypto_provider;
use preheat_storage::Message;
use ureq::Agent;
use ureq::tls::{RootCerts, TlsConfig};
use url::Url;

use super::head::Head;
use crate::config::AsyncConfig;

const TIMEOUT: Duration = Duration::from_secs(20);
const MAX_URL: usize = 2048;

/// The HTTP client follows no redirect, which could lead to any host, and takes no proxy from the environment.
static AGENT: LazyLock<Agent> = LazyLock::new(|| {
    let tls = TlsConfig::builder().root_certs(RootCerts::PlatformVerifier);
    let config = Agent::config_builder().tls_config(tls.unversioned_rustls_crypto_provider(crypto_provider()).build());
    let config = config.max_redirects(0).proxy(None).http_status_as_error(false).max_idle_connections(0);
    config.timeout_global(Some(TIMEOUT)).build().into()
});

/// Parses a callback URL and checks that its host is allowed. The error says what is wrong with the URL.
pub(super) fn allowed(text: &str, config: &AsyncConfig) -> Result<Url, &'static str> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https") && text.len() <= MAX_URL);
    let url = url.ok_or("is not an http or https URL of at most 2048 characters")?;
    if config.callback_hosts.iter().any(|host| host.covers(&url)) {
        Ok(url)
    } else {
        Err("names a host that is not among async.callback_hosts")
    }
}

pub(super) async fn send(url: &str, reply: &Message, config: &AsyncConfig) -> Result<StatusCode> {
    // The allowed hosts may have changed since the call was accepted.
    let url = allowed(url, config).map_err(|cause| anyhow!("its URL {cause}"))?;
    let mut request = Request::post(url.as_str()).body(reply.body.clone())?;
    *request.headers_mut() = Head::read(reply)?.1;
    request.headers_mut().remove(hyper::header::HOST);
    Ok(tokio::task::spawn_blocking(|| AGENT.run(request).map(|response| response.status())).await??)
}

#[test]
fn only_listed_hosts_and_ports_are_allowed() {
    let hosts = ["Hooks.example", "*.team.example", "127.0.0.1:9000", "[::1]:80"];
    let callback_hosts = hosts.map(|host| host.to_owned().try_into().unwrap()).into();
    let config = AsyncConfig { callback_hosts, ..AsyncConfig::default() };
    for url in ["https://HOOKS.example/a", "http://a.team.example", "http://127.0.0.1:9000/", "http://[::1]/"] {
        assert!(allowed(url, &config).is_ok(), "{url}");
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
        assert!(allowed(url, &config).is_err(), "{url}");
    }
}
