//! Upholds a concurrency limit while a function changes owner: an instance gets no call from its new pool until the
//! calls from its old pool have ended.

use std::collections::HashSet;
use std::net::SocketAddr;
use std::sync::Arc;

use tokio::sync::watch;

/// Watches what the previous owners still use. The handover is over once the sender has been dropped.
#[derive(Clone)]
pub(crate) struct Handover(watch::Receiver<Held>);

pub(crate) struct Held {
    pub(crate) functions: HashSet<Arc<str>>,
    pub(crate) instances: HashSet<(Arc<str>, SocketAddr)>,
}

impl Handover {
    pub(crate) fn channel(functions: impl Iterator<Item = Arc<str>>) -> (watch::Sender<Held>, Self) {
        let (sender, receiver) = watch::channel(Held { functions: functions.collect(), instances: HashSet::new() });
        (sender, Self(receiver))
    }

    pub(crate) fn is_terminated(&self) -> bool {
        self.0.has_changed().is_err()
    }

    pub(crate) async fn until_free(mut self, function: Arc<str>, address: SocketAddr) {
        let instance = (function, address);
        let _ =
            self.0.wait_for(|held| !held.functions.contains(&instance.0) && !held.instances.contains(&instance)).await;
    }
}
