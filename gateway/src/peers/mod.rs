//! Several gateways. Each function has one owner, which holds its queue and drives its pool; the others forward to it.

mod handover;
mod rpc;
mod signature;

use std::sync::Arc;

use preheat_core::{Duration, PolicySpec, Settings};

use crate::config::{Definition, Member};

pub(crate) use self::handover::watch_handover;
pub(crate) use self::rpc::{PeerRequest, answer, ask};
pub(crate) use self::signature::{Forwarding, PEER_HEADER};

impl Member {
    /// Forwarding is a call to a pool of one, so a gateway that refuses connections makes calls wait and not fail.
    pub(crate) fn link(&self) -> Definition {
        let settings = Settings {
            policy: PolicySpec::KEEP_ALIVE,
            target_concurrency: Settings::ANY_CONCURRENCY,
            min: 1,
            max: 2,
            queue: 10_000,
            drain_timeout: Duration::FOREVER,
            ..Settings::default()
        };
        let backend = preheat_backends::remote(self.address);
        Definition { name: format!("gateway {}", self.name).into(), settings, http: Arc::default(), backend }
    }
}

/// The owner keeps the deadlines. Ours are only for an owner that has gone silent.
pub(crate) fn forwarded(settings: Settings) -> Settings {
    let Settings { start_timeout, queue_timeout, response_timeout, stream_timeout, .. } = settings;
    let margin = Duration::from_secs(15);
    Settings {
        response_timeout: start_timeout + queue_timeout + response_timeout + margin,
        stream_timeout: stream_timeout + margin,
        ..settings
    }
}
