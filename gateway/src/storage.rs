//! The gateway's side of the database. It runs beside the calls, and none of them waits for it.

use std::sync::Arc;
use std::time::Duration;

use preheat_core::{CLOCK_SKEW, Time};
use preheat_storage::Result;
use tokio::time::sleep;

use crate::{Functions, Shared};

const RETRY_INTERVAL: Duration = Duration::from_secs(1);

/// Tells the scaler which functions exist, and takes over what an earlier run measured of them.
pub(crate) async fn register(shared: &Shared, functions: &Functions) -> Result<()> {
    let settings: Vec<_> = functions.iter().map(|(name, function)| (name.clone(), function.settings.clone())).collect();
    shared.store.register_functions(shared.clock.now(), &settings).await?;
    for stored in shared.store.functions().await? {
        if let (Some(function), Some(status)) = (functions.get(&stored.name), stored.status) {
            function.remember(status.measured);
        }
    }
    Ok(())
}

/// Writes after each report, and goes on while there is a backlog.
pub(crate) async fn write(shared: Arc<Shared>, functions: Arc<Functions>, mut is_registered: bool) {
    loop {
        is_registered = is_registered || register(&shared, &functions).await.is_ok();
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
