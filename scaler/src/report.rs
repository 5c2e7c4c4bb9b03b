//! Reports the state of the scaler and its floors, both in the database for `preheat status` and as metrics.

use std::sync::Arc;
use std::time::Duration;

use metrics::{describe_gauge, gauge};
use preheat_core::{InstanceCounts, Measurements, PoolStatus, Reason};
use preheat_storage::Store;

use crate::registry::{Service, ServiceRegistry, State};
use crate::wall_clock;

const INTERVAL: Duration = Duration::from_secs(1);

/// Writes the functions, their statuses and the notices to the database whenever they change. Never returns.
pub(crate) async fn store_status(registry: &ServiceRegistry, store: &Store) {
    let (mut registered, mut stored_statuses, mut stored_notices) = (None, Vec::new(), None);
    loop {
        tokio::time::sleep(INTERVAL).await;
        let (revision, state) = (registry.revision(), registry.state());
        if registry.is_sidecar() {
            let functions =
                Vec::from_iter(state.services.iter().map(|(name, service)| (name.clone(), service.settings.clone())));
            if registered != Some(revision) && store.register_functions(wall_clock(), &functions).await.is_ok() {
                (registered, stored_statuses) = (Some(revision), Vec::new());
            }
            let statuses = Vec::from_iter(
                state.services.iter().map(|(name, service)| (name.clone(), status(registry, name, service))),
            );
            let changed = statuses.iter().enumerate().filter(|(at, status)| stored_statuses.get(*at) != Some(*status));
            let changed = Vec::from_iter(changed.map(|(_, status)| status.clone()));
            if !changed.is_empty() && store.put_statuses(&changed).await.is_ok() {
                stored_statuses = statuses;
            }
        }
        let notices = notices(state);
        if stored_notices.as_ref() != Some(&notices) && store.put_notices(&notices).await.is_ok() {
            stored_notices = Some(notices);
        }
    }
}

fn status(registry: &ServiceRegistry, name: &str, service: &Service) -> PoolStatus {
    let planned = registry.is_planned(name, wall_clock());
    let unplanned = match service.floor {
        0 => Reason::KeepAlive,
        floor if floor == service.scheduled(wall_clock()).0 => Reason::Schedule,
        _ => Reason::PlanExpired,
    };
    PoolStatus {
        instances: InstanceCounts { ready: service.ready, ..InstanceCounts::default() },
        running: 0,
        waiting: 0,
        warm_mb: u64::from(service.floor) * u64::from(service.settings.nominal_memory_mb()),
        held_of_limit_mb: None,
        wants_memory: false,
        parking_failure: None,
        target: service.floor,
        reason: if planned { Reason::Plan } else { unplanned },
        planned,
        failure: None,
        failed_at: None,
        rolling: false,
        wakefulness: None,
        rollback: None,
        measured: Measurements { start_time: Some(service.start_time), ..Measurements::default() },
        q_table: None,
    }
}

fn notices(state: State) -> Vec<(Arc<str>, String)> {
    let source = state.source_problem.map(|problem| format!("Demand is unknown, so floors are held: {problem}"));
    let problems = Vec::from_iter(source.into_iter().chain(state.platform_problems.into_values())).join("\n");
    let service_notices = state.services.into_iter().map(|(name, service)| {
        let gap = state
            .gaps
            .causes
            .get(&name)
            .map(|cause| format!("Demand for this service is unknown, so its floor is held: {cause}."));
        (name, format!("{} {}", service.notice, gap.unwrap_or_default()).trim().to_owned())
    });
    service_notices.chain([("".into(), problems)]).filter(|(_, notice)| !notice.is_empty()).collect()
}

pub(crate) fn metrics(registry: &ServiceRegistry) -> String {
    preheat_common::metrics::render(|| {
        let state = registry.state();
        for (name, help, is_true) in [
            ("preheat_scaler_leader", "1 while this scaler makes the plans", state.is_leading),
            ("preheat_scaler_demand_up", "1 while demand is coming in", state.is_flowing),
            (
                "preheat_scaler_platforms_up",
                "1 while every platform can be reached",
                state.platform_problems.is_empty(),
            ),
        ] {
            describe_gauge!(name, help);
            gauge!(name).set(u8::from(is_true));
        }
        describe_gauge!("preheat_scaler_floor", "The floor that the scaler has set on a service");
        describe_gauge!("preheat_scaler_plan_in_force", "1 while a service has a plan");
        for (name, service) in state.services.iter().filter(|_| state.is_leading) {
            let (labels, is_planned) = ([("function", name.to_string())], registry.is_planned(name, wall_clock()));
            gauge!("preheat_scaler_floor", &labels).set(service.floor);
            gauge!("preheat_scaler_plan_in_force", &labels).set(u8::from(is_planned));
        }
    })
}
