//! The gateway's side of the database. It runs beside the calls, and none of them waits for it.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use preheat_core::{CLOCK_SKEW, Time};
use preheat_storage::Result;
use tokio::time::sleep;

use crate::{Functions, Shared};

const REGISTRATION_CHECK: Duration = Duration::from_secs(5);
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

/// Tells the scaler which functions exist, and takes over what an earlier run measured and learnt.
/// Returns the time that marks the registration as ours.
pub(crate) async fn register(shared: &Shared, functions: &Functions) -> Result<Time> {
    let now = shared.clock.now();
    let settings: Vec<_> = functions.iter().map(|(name, function)| (name.clone(), function.settings.clone())).collect();
    shared.store.register_functions(now, &settings).await?;
    for stored in shared.store.functions().await? {
        if let (Some(function), Some(status)) = (functions.get(&stored.name), stored.status) {
            function.remember(status);
        }
    }
    shared.newly_registered.store(true, Ordering::Relaxed);
    Ok(now)
}

/// Registers once the database answers, and again if another gateway has replaced our functions with its own.
pub(crate) async fn stay_registered(shared: Arc<Shared>, functions: Arc<Functions>, mut ours: Option<Time>) {
    loop {
        sleep(if ours.is_some() { REGISTRATION_CHECK } else { RETRY_INTERVAL }).await;
        if ours.is_some() {
            let stored = shared.store.functions_registered().await.unwrap_or(ours);
            if stored == ours || functions.is_empty() {
                continue;
            }
            let database = shared.store.database();
            tracing::warn!("another gateway has used {database}, which upsets pre-warming; give each its own");
        }
        ours = register(&shared, &functions).await.ok();
    }
}

/// Writes after each report, and goes on while there is a backlog.
pub(crate) async fn write(shared: Arc<Shared>) {
    loop {
        match shared.recorder.write(shared.clock.now()).await {
            Ok(true) => {}
            Ok(false) => shared.reported.notified().await,
            Err(_) => sleep(RETRY_INTERVAL).await,
        }
    }
}

/// Hands each new plan to its pool, beginning with those stored before this run.
pub(crate) async fn follow_plans(shared: Arc<Shared>, functions: Arc<Functions>) {
    let mut latest = Time::ZERO;
    loop {
        // The recorder reports a database that is away. Without plans, pools fall back by themselves.
        let plans = shared.store.plans(latest).await.unwrap_or_default();
        for (made, name, plan) in plans.into_iter().filter(|plan| plan.0 <= shared.clock.now() + CLOCK_SKEW) {
            latest = latest.max(made);
            if let Some(function) = functions.get(name.as_str()) {
                function.follow(plan);
            }
        }
        sleep((shared.slots.delivery() / 4).into()).await;
    }
}
