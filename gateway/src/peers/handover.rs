//! Asks the other gateways which instances they still use, while functions change owner.

use std::collections::HashSet;
use std::io::ErrorKind;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use tokio::sync::watch;

use super::rpc::{PeerRequest, ask};
use crate::function::Held;
use crate::state::State;

const INTERVAL: Duration = Duration::from_millis(50);
/// After this, a gateway that is silent or will not let go is taken to be cut off, and the limit may be exceeded.
const TIMEOUT: Duration = Duration::from_secs(5);

/// Asks every gateway, this one included, until none holds anything of these functions.
pub(crate) async fn watch_handover(state: Arc<State>, held: watch::Sender<Held>) {
    let (names, began) = (held.borrow().functions.clone(), Instant::now());
    let question = PeerRequest::Holding(names.iter().cloned().collect());
    while !names.is_empty() {
        let (routes, is_patient) = (state.routes(), began.elapsed() < TIMEOUT);
        let mut found = Held { functions: HashSet::new(), instances: routes.draining().into_iter().collect() };
        let asking =
            routes.config.peers.iter().flat_map(|peers| peers.others().map(|other| ask(peers, other, &question)));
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
