//! What the gateway is told about a function.

use std::str::FromStr;
use std::sync::Arc;

use hyper::Uri;
use hyper::http::uri::{Authority, PathAndQuery};
use preheat_backends::Backend;
use preheat_core::Settings;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{HostName, RateLimit, Retry, TokenHash};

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
    pub front: Arc<Front>,
    /// What runs it.
    pub backend: Arc<dyn Backend>,
}

/// The HTTP side of a function.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Front {
    /// Every request for one of these is a call.
    pub hosts: Vec<HostName>,
    /// What its instances speak.
    pub protocol: Protocol,
    /// The gateway answers these itself, and wakes nothing.
    pub health_paths: Vec<RequestPath>,
    /// An instance is ready once this answers with a status below 400.
    pub ready_path: Option<RequestPath>,
    /// Whether a 404 from `ready_path` counts too, for a path that is only a guess.
    pub ready_path_is_optional: bool,
    /// What an instance is sent before its first call.
    pub warm_up: Option<WarmUp>,
    /// What a caller must show.
    pub token: Option<TokenHash>,
    /// How fast calls may come.
    pub rate_limit: Option<RateLimit>,
    /// How its asynchronous calls are tried again.
    pub retry: Retry,
    /// Whether calls and replies get the headers that OpenFaaS adds.
    pub openfaas_headers: bool,
    /// Set for a service that something else runs.
    pub remote: Option<RemoteTarget>,
}

/// What an instance speaks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Protocol {
    /// HTTP/2 for gRPC calls, and HTTP/1.1 for the rest.
    #[default]
    Auto,
    /// Only HTTP/1.1.
    Http1,
    /// HTTP/2 without TLS, except for upgrades, which it cannot carry.
    H2c,
}

/// A request that fills an instance's caches.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = r#"a table, such as { path = "/warm" }"#)]
pub struct WarmUp {
    /// Where it goes.
    #[schemars(with = "String")]
    pub path: RequestPath,
    /// With one it is a POST, and without one a GET.
    pub body: Option<String>,
    /// Of the body. By default JSON.
    pub content_type: Option<String>,
}

/// A path that begins with `/`, and perhaps a query.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct RequestPath(pub(crate) PathAndQuery);

impl TryFrom<String> for RequestPath {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let path = PathAndQuery::from_str(&text).ok().filter(|_| text.starts_with('/'));
        path.map(Self).ok_or_else(|| format!(r#"expected a path, such as "/healthz", found {text:.80?}"#))
    }
}

/// An `http://` URL, whose host and path every call is sent with.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct RemoteTarget {
    pub(crate) authority: Authority,
    pub(crate) base_path: String,
}

impl RemoteTarget {
    /// `host:port`.
    pub fn address(&self) -> String {
        format!("{}:{}", self.authority.host(), self.authority.port_u16().unwrap_or(80))
    }

    /// What every call's path begins with.
    pub fn base_path(&self) -> &str {
        &self.base_path
    }
}

impl TryFrom<String> for RemoteTarget {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, &'static str> {
        let url = Uri::from_str(&text).ok().filter(|url| url.scheme_str() == Some("http") && url.query().is_none());
        let target = url.and_then(|url| {
            let authority = url.authority().filter(|authority| !authority.as_str().contains('@'))?.clone();
            Some(Self { authority, base_path: url.path().trim_end_matches('/').to_owned() })
        });
        target.ok_or(r#"expected "http://HOST[:PORT][/PATH]", with no user and no query"#)
    }
}
