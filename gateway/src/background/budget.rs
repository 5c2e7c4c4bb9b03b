//! Holds the pools to the warm budget.

use std::sync::Arc;

use preheat_core::evict_excess;
use tokio::time::sleep;

use crate::config::Peers;
use crate::state::State;

/// Never returns.
pub(crate) async fn enforce(state: Arc<State>) {
    loop {
        sleep(state.context.slots.report_interval().into()).await;
        let routes = state.routes();
        let Some(budget_mb) = routes.config.budget_mb else { continue };
        let gateways = routes.config.peers.as_ref().and_then(Peers::share).map_or(1, |share| share.owners.len());
        let warm_mb: u64 = routes.functions.iter().map(|function| function.warm_mb()).sum();
        // Several gateways have equal shares, which the plans know nothing of. Those keep to the whole by themselves.
        let may_go = |candidate: &preheat_core::EvictionCandidate| gateways == 1 || !candidate.is_wanted;
        let candidates = routes.functions.iter().zip(0..);
        evict_excess(
            warm_mb.saturating_sub(budget_mb / gateways as u64),
            candidates.filter_map(|(function, index)| Some((function.eviction_candidate().filter(may_go)?, index))),
            |index| routes.functions[index].evict().filter(may_go),
        );
    }
}
