//! How calls reach a function. This is the only place that defines these keys.

use std::str::FromStr;
use std::sync::Arc;

use hyper::Uri;
use hyper::header::HeaderValue;
use hyper::http::uri::{Authority, PathAndQuery};
use preheat_core::quoted;
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{HostName, RateLimit, Retry, TokenHash};

/// How calls reach a function.
#[derive(Clone, Debug, Default, PartialEq, JsonSchema)]
pub struct HttpConfig {
    /// Every request for one of these hosts goes to the function. A host may have a path, as in "shop.example/blog".
    #[schemars(with = "Option<Vec<String>>")]
    pub hosts: Vec<HostName>,
    /// Whether a function under a host's path gets the whole path. By default that part is taken off.
    #[schemars(with = "Option<bool>")]
    pub keep_path: bool,
    /// The function's share of the visitors of a host that several functions have.
    pub weight: Option<u16>,
    /// A POST under `/v1/` whose body names one of these as its `model` goes to the function.
    #[schemars(with = "Option<Vec<String>>")]
    pub models: Vec<String>,
    /// The protocol that the instances speak.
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
    /// Whether a browser gets a waiting page while the function wakes: true, or the path of a template of your own.
    #[schemars(with = "Option<FlagOr<String>>")]
    pub waiting_page: Option<WaitingPage>,
    /// A GET or HEAD whose `User-Agent` has one of these in it, in any letter case, never wakes the function.
    #[schemars(with = "Option<Vec<String>>")]
    pub ignore_user_agents: Vec<String>,
    /// Whether a WebSocket or event stream with only heartbeats lets the function sleep: true, or the size in bytes up
    /// to which a message is a heartbeat too.
    #[schemars(rename = "ignore_heartbeats", with = "Option<FlagOr<u32>>")]
    pub heartbeat_bytes: Option<u32>,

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
            "keep_path" => parse(&mut self.keep_path, value),
            "weight" => parse(&mut self.weight, value),
            "waiting_page" => (value.as_bool())
                .map(|is_on| self.waiting_page = is_on.then_some(WaitingPage::Standard))
                .ok_or_else(|| "expected true or false, or in the config file the path of a template".into()),
            "ignore_user_agents" => parse(&mut self.ignore_user_agents, value),
            "ignore_heartbeats" => match serde_json::from_value(value) {
                Ok(FlagOr::Flag(is_on)) => Ok(is_on.then_some(0)),
                Ok(FlagOr::Value(bytes)) => Ok(Some(bytes)),
                Err(_) => Err("expected true, false, or a size in bytes".into()),
            }
            .map(|bytes| self.heartbeat_bytes = bytes),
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
        if self.ignore_user_agents.iter().any(|part| part.trim().is_empty()) {
            return Err("expected parts of a `User-Agent` that are not empty, since an empty one matches every caller");
        }
        self.rate_limit.iter().try_for_each(RateLimit::check)
    }

    /// The keys that a function takes from `[defaults]` if it is defined outside the config file.
    pub fn as_defaults(self) -> Self {
        let Self { token, rate_limit, waiting_page, ignore_user_agents, heartbeat_bytes, .. } = self;
        Self { token, rate_limit, waiting_page, ignore_user_agents, heartbeat_bytes, ..Self::default() }
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
enum FlagOr<T> {
    Flag(bool),
    Value(T),
}

/// The page that a browser is shown while its function wakes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum WaitingPage {
    /// The page that is built in.
    Standard,
    /// The user's own HTML, with placeholders.
    Template(Arc<str>),
}

/// The protocol that an instance speaks.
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
    /// Not HTTP at all, as for a database. The function takes no calls, and only serves its dependants.
    Tcp,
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
        path.map(Self).ok_or_else(|| format!(r#"expected a path, such as "/healthz", found {}"#, quoted(&text)))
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
