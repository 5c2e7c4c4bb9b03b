//! The `park` setting.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Whether a function's unused instances are parked, and how.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = r#"expected true, false, or a table such as { sleep = "/sleep", wake = "/wake_up" }"#)]
pub enum Park {
    /// Whether the backend freezes them.
    Freeze(bool),
    /// The server has a sleep mode of its own.
    Requests(Box<SleepRequests>),
}

/// The requests that control a server's own sleep mode. Both are sent as a POST without a body.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SleepRequests {
    /// The path that puts the server to sleep.
    pub sleep: String,
    /// The path that wakes it.
    pub wake: String,
}

impl Park {
    /// Unused instances are stopped.
    pub const OFF: Self = Self::Freeze(false);

    /// Why `park` is refused for a pod.
    pub const NOT_IN_CLUSTER: &str = "Kubernetes cannot park a pod; only processes and Docker containers can be parked";

    /// Whether unused instances are parked.
    #[inline]
    pub fn is_on(&self) -> bool {
        !matches!(self, Self::Freeze(false))
    }

    /// The server's own requests, if it is parked by those.
    pub fn requests(&self) -> Option<&SleepRequests> {
        if let Self::Requests(requests) = self { Some(requests) } else { None }
    }

    pub(crate) fn has_valid_paths(&self) -> bool {
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-._~!$&'()*+,;=:@%/?".contains(c);
        let is_path = |path: &str| path.starts_with('/') && path.chars().all(is_allowed);
        self.requests().is_none_or(|requests| is_path(&requests.sleep) && is_path(&requests.wake))
    }
}
