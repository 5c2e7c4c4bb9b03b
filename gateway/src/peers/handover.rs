//! Keeps a concurrency limit while a function changes hands: an instance gets no call from its new pool until
//! the calls of its old one have ended.

use std::collections::HashSet;
use std::io::ErrorKind;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use tokio::sync::watch;

use super::{Question, ask};
use crate::Shared;

const INTERVAL: Duration = Duration::from_millis(50);
/// After this, a gateway that is silent or will not let go is taken to be cut off, and the limit may be exceeded.
const PATIENCE: Duration = Duration::from_secs(5);

/// What the earlier owners still hold. It is over when its sender has gone.
#[derive(Clone)]
pub(crate) struct Handover(watch::Receiver<Held>);

pub(crate) struct Held {
    functions: HashSet<Arc<str>>,
    instances: HashSet<(Arc<str>, SocketAddr)>,
}

impl Handover {
    pub(crate) fn of(functions: impl Iterator<Item = Arc<str>>) -> (watch::Sender<Held>, Self) {
        let (sender, receiver) = watch::channel(Held { functions: functions.collect(), instances: HashSet::new() });
        (sender, Self(receiver))
    }

    pub(crate) fn is_over(&self) -> bool {
        self.0.has_changed().is_err()
    }

    pub(crate) async fn until_free(mut self, function: Arc<str>, address: SocketAddr) {
        let instance = (function, address);
        let _ =
            self.0.wait_for(|held| !held.functions.contains(&instance.0) && !held.instances.contains(&instance)).await;
    }
}

/// Asks every gateway, this one included, until none holds anything of these functions.
pub(crate) async fn watch_over(shared: Arc<Shared>, held: watch::Sender<Held>) {
    let (names, began) = (held.borrow().functions.clone(), Instant::now());
    let question = Question::Holding(names.iter().cloned().collect());
    while !names.is_empty() {
        let (routes, is_patient) = (shared.routes(), began.elapsed() < PATIENCE);
        let mut found = Held { functions: HashSet::new(), instances: routes.draining().into_iter().collect() };
        let asking =
            routes.rules.peers.iter().flat_map(|peers| peers.others().map(|other| ask(peers, other, &question)));
        for answer in join_all(asking).await {
            match answer {
                Ok(answer) => {
                    found.functions.extend(answer.owned.into_iter().filter(|_| is_patient));
                    found.instances.extend(answer.draining);
                }
                Err(error) if is_patient && error.kind() != ErrorKind::ConnectionRefused => {
                    found.functions.clone_from(&names)
                }
                Err(_) => {}
            }
        }
        found.instances.retain(|(name, _)| names.contains(name));
        if found.functions.is_empty() && found.instances.is_empty() {
            return;
        }
        held.send_replace(found);
        tokio::time::sleep(INTERVAL).await;
    }
}
