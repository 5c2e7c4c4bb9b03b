//! Tells people how the scaler and its floors stand: through the database for `preheat status`, and as metrics.

use std::fmt::Write;
use std::sync::Arc;
use std::time::Duration;

use preheat_core::{Measured, PoolStatus, Reason};
use preheat_storage::Store;

use crate::board::{Board, Service, State};
use crate::wall_clock;

const INTERVAL: Duration = Duration::from_secs(1);

/// Never returns. Each part is written when it has changed.
pub(crate) async fn keep_stored(board: &Board, store: &Store) {
    let (mut registered, mut stored_statuses, mut stored_notices) = (None, Vec::new(), None);
    loop {
        tokio::time::sleep(INTERVAL).await;
        let (revision, state) = (board.revision(), board.state());
        if board.is_sidecar() {
            let functions =
                Vec::from_iter(state.services.iter().map(|(name, service)| (name.clone(), service.settings.clone())));
            if registered != Some(revision) && store.register_functions(wall_clock(), &functions).await.is_ok() {
                (registered, stored_statuses) = (Some(revision), Vec::new());
            }
            let statuses = Vec::from_iter(
                state.services.iter().map(|(name, service)| (name.clone(), status(board, name, service))),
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

fn status(board: &Board, name: &str, service: &Service) -> PoolStatus {
    let planned = board.is_planned(name, wall_clock());
    let unplanned = if service.floor > 0 { Reason::PlanExpired } else { Reason::KeepAlive };
    PoolStatus {
        starting: 0,
        ready: service.ready,
        leaving: 0,
        running: 0,
        waiting: 0,
        warm_mb: u64::from(service.floor) * u64::from(service.settings.memory_mb),
        target: service.floor,
        reason: if planned { Reason::Plan } else { unplanned },
        planned,
        failure: None,
        rollback: None,
        measured: Measured { start_time: Some(service.start_time), ..Measured::default() },
        q_table: None,
    }
}

fn notices(state: State) -> Vec<(Arc<str>, String)> {
    let source = state.source_trouble.map(|trouble| format!("Demand is unknown, so floors are held: {trouble}"));
    let troubles = Vec::from_iter(source.into_iter().chain(state.platform_troubles.into_values())).join("\n");
    let own = state.services.into_iter().map(|(name, service)| {
        let gap =
            state.gaps.causes.get(&name).map(|cause| format!("Its demand is unknown, so its floor is held: {cause}."));
        (name, format!("{} {}", service.notice, gap.unwrap_or_default()).trim().to_owned())
    });
    own.chain([("".into(), troubles)]).filter(|(_, notice)| !notice.is_empty()).collect()
}

pub(crate) fn metrics(board: &Board) -> String {
    let (state, mut text) = (board.state(), String::new());
    let mut add = |name: &str, help: &str, series: Vec<(String, u32)>| {
        let _ = writeln!(text, "# HELP preheat_scaler_{name} {help}\n# TYPE preheat_scaler_{name} gauge");
        text.extend(series.iter().map(|(labels, value)| format!("preheat_scaler_{name}{labels} {value}\n")));
    };
    let flag = |holds: bool| vec![(String::new(), holds.into())];
    add("leader", "1 while this scaler plans", flag(state.is_leading));
    add("demand_up", "1 while demand is coming in", flag(state.is_flowing));
    add(
        "platforms_up",
        "1 while every platform that it sets floors on can be used",
        flag(state.platform_troubles.is_empty()),
    );
    let each = |value: &dyn Fn(&str, &Service) -> u32| {
        let services = state.services.iter().filter(|_| state.is_leading);
        Vec::from_iter(
            services.map(|(name, service)| (format!("{{function={}}}", serde_json::json!(name)), value(name, service))),
        )
    };
    add("floor", "The floor that a service has from the scaler", each(&|_, service| service.floor));
    add(
        "plan_in_force",
        "1 while a service is planned for",
        each(&|name, _| board.is_planned(name, wall_clock()).into()),
    );
    text
}
