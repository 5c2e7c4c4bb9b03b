//! The settings of asynchronous calls: how they are stored, retried and called back.

use hyper::StatusCode;
use preheat_core::Duration;
use schemars::JsonSchema;
use serde::Deserialize;
use url::Url;

const MAX_PAUSE: Duration = Duration::from_secs(300);

/// How calls are kept for later.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct AsyncConfig {
    /// Where replies may be sent.
    #[schemars(with = "Vec<String>")]
    pub callback_hosts: Vec<CallbackHost>,
    /// The largest body of a call, and of a reply that goes to a callback.
    pub body_kb: u32,
    /// Calls that may wait for one function, and dead letters that are kept of it.
    pub backlog: u32,
    /// Calls of one function that are delivered at once.
    pub parallel: u32,
    /// How often a call is tried, and then its callback.
    pub attempts: u32,
    /// The pause after the first failure. Each later one is twice as long.
    pub first_pause: Duration,
    /// How long a dead letter is kept.
    pub keep_dead: Duration,
}

impl Default for AsyncConfig {
    fn default() -> Self {
        Self {
            callback_hosts: Vec::new(),
            body_kb: 1024,
            backlog: 10_000,
            parallel: 16,
            attempts: 10,
            first_pause: Duration::SECOND,
            keep_dead: Duration::DAY * 14,
        }
    }
}

/// One function's own rules. What is `None` follows [`AsyncConfig`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Retry {
    /// How often a call is tried.
    pub attempts: Option<u32>,
    /// The statuses that are tried again.
    pub statuses: Option<Vec<u16>>,
    /// The pause after the first failure. Each later one is twice as long.
    pub first_pause: Option<Duration>,
    /// Where that doubling ends.
    pub longest_pause: Option<Duration>,
}

impl Retry {
    pub(crate) fn repeats(&self, status: StatusCode) -> bool {
        self.statuses.as_deref().unwrap_or(&[408, 429, 500, 502, 503, 504]).contains(&status.as_u16())
    }

    /// The pause after this many failed attempts, or `None` if that was the last. It is up to a quarter longer by
    /// chance, so that calls that failed together do not come back together.
    pub(crate) fn pause(&self, attempts: u32, rules: &AsyncConfig) -> Option<Duration> {
        let first = self.first_pause.unwrap_or(rules.first_pause);
        let pause = (first * (1 << (attempts - 1).min(32))).min(self.longest_pause.unwrap_or(MAX_PAUSE.max(first)));
        let pause =
            (pause + pause / 100 * rand::random_range(0..25)).min(self.longest_pause.unwrap_or(Duration::FOREVER));
        (attempts < self.attempts.unwrap_or(rules.attempts)).then_some(pause)
    }
}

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
    pub(crate) fn covers(&self, url: &Url) -> bool {
        let host =
            if self.is_wildcard { url.domain().and_then(|name| Some(name.split_once('.')?.1)) } else { url.host_str() };
        let port_fits =
            if self.port.is_some() { url.port_or_known_default() == self.port } else { url.port().is_none() };
        host == Some(&self.host) && port_fits
    }
}
