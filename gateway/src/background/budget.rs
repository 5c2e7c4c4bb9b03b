//! Keeps the pools within the warm memory budget.

use std::sync::Arc;

use preheat_core::evict_excess;
use tokio::time::sleep;

use crate::config::Peers;
use crate::state::State;

/// Evicts warm instances whenever the budget is exceeded. Never returns.
pub(crate) async fn enforce(state: Arc<State>) {
    loop {
        sleep(state.context.slots.report_interval().into()).await;
        let routes = state.routes();
        let Some(budget_mb) = routes.config.budget_mb else { continue };
        let gateways = routes.config.peers.as_ref().and_then(Peers::share).map_or(1, |share| share.owners.len());
        let warm_mb: u64 = routes.functions.iter().map(|function| function.warm_mb()).sum();
        // With several gateways, each gets an equal share of the budget. Plans keep to the total budget but ignore the
        // shares, so an instance that its pool needs for its target is then not evicted.
        let may_evict = |candidate: &preheat_core::EvictionCandidate| gateways == 1 || !candidate.is_within_target;
        let candidates = routes.functions.iter().zip(0..);
        evict_excess(
            warm_mb.saturating_sub(budget_mb / gateways as u64),
            candidates.filter_map(|(function, index)| Some((function.eviction_candidate().filter(may_evict)?, index))),
            |index| routes.functions[index].evict().filter(may_evict),
        );
    }
}
