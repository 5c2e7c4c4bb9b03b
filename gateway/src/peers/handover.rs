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
/// After this time, a gateway that is silent or still claims a function is assumed to be cut off. The concurrency limit
/// may then be exceeded.
const TIMEOUT: Duration = Duration::from_secs(5);

/// Polls every gateway, including this one, until no previous owner holds these functions or their instances.
pub(crate) async fn watch_handover(state: Arc<State>, held: watch::Sender<Held>) {
    let (names, began) = (held.borrow().functions.clone(), Instant::now());
    let request = PeerRequest::Holding(names.iter().cloned().collect());
    while !names.is_empty() {
        let (routes, is_within_timeout) = (state.routes(), began.elapsed() < TIMEOUT);
        let mut found = Held { functions: HashSet::new(), instances: routes.draining().into_iter().collect() };
        let asking =
            routes.config.peers.iter().flat_map(|peers| peers.others().map(|other| ask(peers, other, &request)));
        for answer in join_all(asking).await {
            match answer {
                Ok(answer) => {
                    found.functions.extend(answer.owned.into_iter().filter(|_| is_within_timeout));
                    found.instances.extend(answer.draining);
                }
                Err(error) if is_within_timeout && error.kind() != ErrorKind::ConnectionRefused => {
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
