//! Holds the pools to the warm budget.

use std::sync::Arc;

use preheat_core::evict_excess;
use tokio::time::sleep;

use crate::{Peers, Shared};

/// Never returns.
pub(crate) async fn enforce(shared: Arc<Shared>) {
    loop {
        sleep(shared.slots.report_interval().into()).await;
        let routes = shared.routes();
        let Some(budget_mb) = routes.rules.budget_mb else { continue };
        let gateways = routes.rules.peers.as_ref().and_then(Peers::share).map_or(1, |share| share.owners.len());
        let warm_mb: u64 = routes.functions.iter().map(|function| function.warm_mb()).sum();
        // Several gateways have equal shares, which the plans know nothing of. Those keep to the whole by themselves.
        let may_go = |spare: &preheat_core::Spare| gateways == 1 || !spare.is_wanted;
        let spares = routes.functions.iter().zip(0..);
        evict_excess(
            warm_mb.saturating_sub(budget_mb / gateways as u64),
            spares.filter_map(|(function, index)| Some((function.spare().filter(may_go)?, index))),
            |index| routes.functions[index].evict().filter(may_go),
        );
    }
}
