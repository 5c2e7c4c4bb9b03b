//! Cooperation between gateways. Each function has one owner, which holds its queue and drives its pool. The other
//! gateways forward the function's calls to that owner.

mod handover;
mod rpc;
mod signature;

use std::sync::Arc;

use preheat_core::{Duration, PolicySpec, Settings};

use crate::config::{Definition, Member};

pub(crate) use self::handover::watch_handover;
pub(crate) use self::rpc::{PeerRequest, answer, ask};
pub(crate) use self::signature::{ForwardedRequest, PEER_HEADER};

impl Member {
    /// Defines a pool whose only instance is this gateway. Calls are forwarded through that pool, so they wait instead
    /// of failing while the gateway refuses connections.
    pub(crate) fn link(&self) -> Definition {
        let settings = Settings {
            policy: PolicySpec::KEEP_ALIVE,
            target_concurrency: Settings::UNLIMITED_CONCURRENCY,
            min: 1,
            max: 2,
            queue: 10_000,
            drain_timeout: Duration::FOREVER,
            // Calls must outwait Kubernetes, which takes about a minute to remove the gateway of a lost node.
            start_timeout: Duration::MINUTE * 3,
            ..Settings::default()
        };
        let backend = preheat_backends::remote(self.address);
        Definition { name: format!("gateway {}", self.name).into(), settings, http: Arc::default(), backend }
    }
}

/// Extends the timeouts for forwarded calls. The owner enforces the real deadlines, and these only catch an owner that
/// has gone silent.
pub(crate) fn forwarded(settings: Settings) -> Settings {
    let Settings { start_timeout, queue_timeout, response_timeout, stream_timeout, .. } = settings;
    let margin = Duration::from_secs(15);
    Settings {
        response_timeout: start_timeout + queue_timeout + response_timeout + margin,
        stream_timeout: stream_timeout + margin,
        ..settings
    }
}
