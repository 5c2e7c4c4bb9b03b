//! How calls reach a function. This is the only place that defines these keys.

use std::str::FromStr;

use hyper::Uri;
use hyper::header::HeaderValue;
use hyper::http::uri::{Authority, PathAndQuery};
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{RateLimit, Retry, TokenHash};

/// How calls reach a function.
#[derive(Clone, Debug, Default, PartialEq, JsonSchema)]
pub struct HttpConfig {
    /// Every request for one of these hosts goes to the function.
    #[schemars(with = "Option<Vec<String>>")]
    pub hosts: Vec<HostName>,
    /// A POST under `/v1/` whose body names one of these as its `model` goes to the function.
    #[schemars(with = "Option<Vec<String>>")]
    pub models: Vec<String>,
    /// The version of HTTP that the instances speak.
    #[schemars(with = "Option<Protocol>")]
    pub protocol: Protocol,
    /// The gateway answers these paths itself, without waking the function.
    #[schemars(with = "Option<Vec<String>>")]
    pub health_paths: Vec<RequestPath>,
    /// An instance is ready once this path answers with a status below 400.
    #[schemars(with = "Option<String>")]
    pub ready_path: Option<RequestPath>,
    /// A request that each instance gets before its first call.
    pub warm_up: Option<WarmUp>,
    /// The SHA-256 of the token that callers must send.
    #[schemars(rename = "token_sha256", with = "Option<String>")]
    pub token: Option<TokenHash>,
    /// A limit on the rate of calls.
    pub rate_limit: Option<RateLimit>,

    // The fields below are not keys. Preheat derives them from how the function was defined.
    /// Whether a 4xx from `ready_path` also means ready, because the path was only a guess.
    #[schemars(skip)]
    pub ready_path_is_optional: bool,
    /// How the function's asynchronous calls are retried.
    #[schemars(skip)]
    pub retry: Retry,
    /// Whether requests and responses get the headers that OpenFaaS adds.
    #[schemars(skip)]
    pub openfaas_headers: bool,
    /// Set for a service that something other than Preheat runs.
    #[schemars(skip)]
    pub remote: Option<RemoteTarget>,
}

impl HttpConfig {
    /// Sets one key, or returns `None` if there is no such key. The error says what was expected.
    pub fn set(&mut self, key: &str, value: Value) -> Option<Result<(), String>> {
        fn parse<T: DeserializeOwned>(field: &mut T, value: Value) -> Result<(), String> {
            serde_json::from_value(value)
                .map(|parsed| *field = parsed)
                .map_err(|error| preheat_core::simplify_serde_error(&error.to_string()))
        }
        let parsed = match key {
            "hosts" => parse(&mut self.hosts, value),
            "models" => parse(&mut self.models, value),
            "protocol" => parse(&mut self.protocol, value),
            "health_paths" => parse(&mut self.health_paths, value),
            "ready_path" => parse(&mut self.ready_path, value).map(|()| self.ready_path_is_optional = false),
            "warm_up" => parse(&mut self.warm_up, value),
            "token_sha256" => parse(&mut self.token, value),
            "rate_limit" => parse(&mut self.rate_limit, value),
            _ => return None,
        };
        Some(parsed.and_then(|()| self.check().map_err(String::from)))
    }

    fn check(&self) -> Result<(), &'static str> {
        let content_type = self.warm_up.as_ref().and_then(|warm_up| warm_up.content_type.as_ref());
        if content_type.is_some_and(|kind| kind.contains(char::is_control)) {
            return Err("expected a `content_type` of one line");
        }
        if self.models.iter().any(|model| !(1..=256).contains(&model.len()) || model.contains(char::is_control)) {
            return Err("expected names of one line, of 1 to 256 bytes");
        }
        self.rate_limit.iter().try_for_each(RateLimit::check)
    }
}

/// The version of HTTP that an instance speaks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Protocol {
    /// HTTP/2 for gRPC calls, and HTTP/1.1 for the rest.
    #[default]
    Auto,
    /// Only HTTP/1.1.
    Http1,
    /// HTTP/2 without TLS. Upgrade requests still use HTTP/1.1, because HTTP/2 cannot carry them.
    H2c,
}

/// A request that fills an instance's caches.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = r#"a table, such as { path = "/warm" }"#)]
pub struct WarmUp {
    /// The path of the request.
    #[schemars(with = "String")]
    pub path: RequestPath,
    /// The body of the request. The request is a POST if it has a body, and a GET otherwise.
    pub body: Option<String>,
    /// The content type of the body. The default is `application/json`.
    pub content_type: Option<String>,
}

/// A path that begins with `/`, with an optional query.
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
    authority: Authority,
    /// The authority again, as the value of a `Host` header.
    pub(crate) host: HeaderValue,
    pub(crate) base_path: String,
}

impl RemoteTarget {
    /// Returns the address as `host:port`.
    pub fn address(&self) -> String {
        format!("{}:{}", self.authority.host(), self.authority.port_u16().unwrap_or(80))
    }

    /// Returns the prefix of every call's path.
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
            Some(Self {
                host: authority.as_str().parse().ok()?,
                authority,
                base_path: url.path().trim_end_matches('/').to_owned(),
            })
        });
        target.ok_or(r#"expected "http://HOST[:PORT][/PATH]", with no user and no query"#)
    }
}

/// A host name in lower case, such as `shop.example` or `*.shop.example`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize, derive_more::Display)]
#[serde(try_from = "String")]
pub struct HostName(pub(crate) String);

impl HostName {
    /// Returns a concrete name that matches this one, with `www` in place of a wildcard.
    pub(crate) fn example(&self) -> String {
        self.0.replace('*', "www")
    }
}

impl TryFrom<String> for HostName {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let name = text.trim_end_matches('.').to_ascii_lowercase();
        let is_label =
            |label: &str| !label.is_empty() && label.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
        if name.strip_prefix("*.").unwrap_or(&name).split('.').all(is_label) {
            Ok(Self(name))
        } else {
            Err(format!(r#"expected a host name with no port, such as "shop.example" or "*.example", found {text:?}"#))
        }
    }
}
