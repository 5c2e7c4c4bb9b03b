//! The gateway's background work with the database. No call waits for it.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use preheat_core::{CLOCK_SKEW, Time};
use preheat_storage::{Error, Result};
use tokio::time::{sleep, timeout};

use super::splits::SplitPlans;
use crate::state::State;

const REGISTRATION_CHECK: Duration = Duration::from_secs(5);
const RETRY_INTERVAL: Duration = Duration::from_secs(1);
const CHECKPOINT_CHECK: Duration = Duration::from_secs(5);

/// Registers the functions once all are known and the database answers. Registers them again after each change, and
/// whenever another gateway has replaced them with its own.
pub(crate) async fn stay_registered(state: Arc<State>) {
    let (mut ours, mut known) = (None, HashSet::new());
    loop {
        let pause = if ours.is_some() { REGISTRATION_CHECK } else { RETRY_INTERVAL };
        if timeout(pause, state.needs_registration.notified()).await.is_err() && ours.is_some() {
            let stored = state.store.functions_registered().await.unwrap_or(ours);
            // Gateways that are configured as peers all register the same functions.
            if stored == ours || state.routes().all.is_empty() || state.routes().config.peers.is_some() {
                continue;
            }
            let database = state.store.database();
            tracing::warn!(
                "another gateway has used {database}, which disrupts pre-warming; give each its own database"
            );
        }
        if state.routes().is_complete {
            ours = register(&state, &mut known).await.ok();
        }
    }
}

/// Tells the scaler which functions exist. A function that is not in `known` gets the measurements and the Q-table of
/// an earlier run. Returns the registration's time, which identifies it as this gateway's.
async fn register(state: &State, known: &mut HashSet<Arc<str>>) -> Result<Time> {
    let (now, routes) = (state.context.clock.now(), state.routes());
    let settings: Vec<_> = routes.all.iter().map(|route| (route.name.clone(), route.settings.clone())).collect();
    state.store.register_functions(now, &settings).await?;
    for stored in state.store.functions().await? {
        if let Some(function) = routes.own(&stored.name) {
            function.registered(stored.status.filter(|_| !known.contains(&stored.name)));
        }
    }
    *known = routes.functions.iter().map(|function| function.name.clone()).collect();
    state.is_registered.store(true, Ordering::Relaxed);
    Ok(now)
}

/// Passes each new plan to its pool, beginning with the plans that were stored before this run.
pub(crate) async fn follow_plans(state: Arc<State>) {
    let (mut latest, mut splits) = (Time::ZERO, SplitPlans::default());
    loop {
        let routes = state.routes();
        // The recorder reports an unavailable database. Without plans, the pools fall back to their own scaling.
        let plans = state.store.plans(latest).await.unwrap_or_default();
        for (made, name, plan) in plans.into_iter().filter(|plan| plan.0 <= state.context.clock.now() + CLOCK_SKEW) {
            // Until all functions are known, the same plans are read again, so that no function misses its plan.
            if routes.is_complete {
                latest = latest.max(made);
            }
            splits.note(&routes, &name, &plan);
            if let Some(function) = routes.own(&name) {
                function.follow(plan);
            }
        }
        splits.apply(&routes, state.context.clock.now());
        drop(routes);
        sleep((state.context.slots.delivery() / 4).into()).await;
    }
}

/// Reports the newest checkpoint once if the scaler has found it damaged, since a scaler may have no metrics.
pub(crate) async fn watch_checkpoints(state: Arc<State>) {
    let mut reported = None;
    loop {
        if let Some(newest) = state.store.models().await.unwrap_or_default().first()
            && let Some(cause) = newest.damage()
            && reported.replace(newest.id) != Some(newest.id)
        {
            state.store.report(&Error::Damaged(format!("model checkpoint {}: {cause}", newest.id)));
        }
        sleep(CHECKPOINT_CHECK).await;
    }
}
