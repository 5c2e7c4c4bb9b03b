//! The settings of asynchronous calls: how they are stored, retried and called back.

use hyper::StatusCode;
use preheat_core::Duration;
use schemars::JsonSchema;
use serde::Deserialize;
use url::Url;

const MAX_PAUSE: Duration = Duration::from_secs(300);

/// How asynchronous calls are stored and delivered.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct AsyncConfig {
    /// The hosts that callbacks may be sent to.
    #[schemars(with = "Vec<String>")]
    pub callback_hosts: Vec<CallbackHost>,
    /// The largest body of a call, and of a reply that goes to a callback.
    pub body_kb: u32,
    /// The most calls that may wait for one function, and the most dead letters that are kept for it.
    pub backlog: u32,
    /// The most calls of one function that are delivered at once.
    pub parallel: u32,
    /// The most attempts at a call. Its callback gets the same number.
    pub attempts: u32,
    /// The pause after the first failure. Each later pause is twice as long as the one before.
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

/// One function's retry policy. A field that is `None` takes its value from [`AsyncConfig`] or the built-in default.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Retry {
    /// The most attempts at a call.
    pub attempts: Option<u32>,
    /// The response statuses that cause a retry.
    pub statuses: Option<Vec<u16>>,
    /// The pause after the first failure. Each later pause is twice as long as the one before.
    pub first_pause: Option<Duration>,
    /// The upper limit on the pause.
    pub longest_pause: Option<Duration>,
}

impl Retry {
    pub(crate) fn is_retryable(&self, status: StatusCode) -> bool {
        self.statuses.as_deref().unwrap_or(&[408, 429, 500, 502, 503, 504]).contains(&status.as_u16())
    }

    /// Returns the pause after this many failed attempts, or `None` if no attempt is left. Up to 25% of jitter is
    /// added, so that calls that failed together are not retried together.
    pub(crate) fn pause(&self, attempts: u32, config: &AsyncConfig) -> Option<Duration> {
        let first = self.first_pause.unwrap_or(config.first_pause);
        let pause = (first * (1 << (attempts - 1).min(32))).min(self.longest_pause.unwrap_or(MAX_PAUSE.max(first)));
        let pause =
            (pause + pause / 100 * rand::random_range(0..25)).min(self.longest_pause.unwrap_or(Duration::FOREVER));
        (attempts < self.attempts.unwrap_or(config.attempts)).then_some(pause)
    }
}

/// A host that callbacks may go to, such as `hooks.example`, `*.example` or `10.0.0.7:9000`. Without a port, only the
/// default ports of HTTP and HTTPS are allowed.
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
