//! Says whether a function is awake, what woke it, what keeps it awake, and what its sleep has saved.

use std::fmt;

use preheat_core::{
    Duration, PoolStatus, Reason, Settings, Time, Wake, WakeCause, WakeState, Wakefulness, gigabytes, plural,
};
use preheat_storage::Result;
use serde::Serialize;
use utoipa::ToSchema;

use super::Inspector;

/// A function's present state.
#[derive(Clone, Serialize, ToSchema)]
pub(crate) struct CurrentState {
    pub(super) state: WakeState,
    since: String,
    /// About when the state will end if no call comes, if that is known.
    until: Option<String>,
    kept_awake_by: Option<String>,
    starts_are_failing: bool,
}

/// What sleeping has saved, compared with keeping one instance of each function up for the same time.
#[derive(Clone, Copy, Default, Serialize, ToSchema, derive_more::AddAssign)]
pub(crate) struct AlwaysOn {
    watched_seconds: f64,
    asleep_seconds: f64,
    parked_seconds: f64,
    /// What the always-on instance would have cost, at the idle price.
    always_on_usd: f64,
    saved_usd: f64,
}

/// One time that a function woke.
#[derive(Serialize, ToSchema)]
pub(crate) struct DescribedWake {
    at: String,
    /// The cause in words.
    woken_by: String,
    #[serde(flatten)]
    #[schema(ignore)]
    cause: WakeCause,
}

/// A function's state, and its last wake.
#[derive(Serialize)]
pub struct WakeExplanation {
    now: Option<CurrentState>,
    last_wake: Option<DescribedWake>,
}

impl CurrentState {
    pub(super) fn of(pool: &PoolStatus) -> Option<Self> {
        let wakefulness @ Wakefulness { state, since, until, .. } = pool.wakefulness.as_ref()?;
        let kept_awake_by = (*state == WakeState::Awake).then(|| kept_awake_by(pool, wakefulness));
        Some(Self {
            state: *state,
            since: seconds(*since),
            until: until.map(seconds),
            kept_awake_by,
            starts_are_failing: pool.failed_at.is_some(),
        })
    }
}

fn seconds(time: Time) -> String {
    time.floor(Duration::SECOND).to_string()
}

fn kept_awake_by(pool: &PoolStatus, Wakefulness { dependants, kept_because, stream, .. }: &Wakefulness) -> String {
    match (pool.reason, stream, kept_because) {
        (Reason::Min, ..) => "its `min` or `min_awake`".into(),
        _ if let [only] = &dependants[..] => format!("{only}, which depends on it"),
        _ if !dependants.is_empty() => format!("{}, which depend on it", dependants.join(", ")),
        (_, _, Some(because)) => because.clone(),
        (_, Some(stream), _) => {
            format!("a connection that has been open since {}: {}", seconds(stream.opened), stream.call)
        }
        _ if pool.running > 0 => plural(pool.running, "running call"),
        _ if pool.target == 0 => "nothing, so it will sleep unless a call comes".into(),
        (Reason::Plan | Reason::PlanExpired | Reason::Split, ..) => "the scaler's plan, which expects a call".into(),
        (Reason::Schedule, ..) => "its schedule".into(),
        (Reason::Held, ..) => "the `idle` period after a command, a deployment or a start by something else".into(),
        (Reason::Dependant, ..) => "a dependant that has just stopped".into(),
        _ => "its recent calls".into(),
    }
}

impl Inspector {
    /// `reported` is when the gateway was last heard from, up to which the present state has lasted.
    pub(super) fn always_on(&self, settings: &Settings, pool: &PoolStatus, reported: Time) -> Option<AlwaysOn> {
        let Wakefulness { state, mut times, .. } = *pool.wakefulness.as_ref()?;
        times.count(state, reported);
        let [watched, asleep, parked] = [times.watched, times.asleep, times.parked].map(Duration::as_secs_f64);
        let memory = settings.priced_memory(&pool.measured);
        let price = gigabytes(memory.mb) * self.idle_price;
        Some(AlwaysOn {
            watched_seconds: watched,
            asleep_seconds: asleep,
            parked_seconds: parked,
            always_on_usd: watched * price,
            saved_usd: (asleep + parked * (1.0 - memory.parked_share)) * price,
        })
    }

    /// Returns a function's latest wakes at or before `until`, newest first.
    pub(crate) async fn wakes(&self, name: &str, until: Time, limit: u32) -> Result<Vec<DescribedWake>> {
        let describe = |Wake { at, cause }: Wake| DescribedWake { at: seconds(at), woken_by: cause.to_string(), cause };
        Ok(self.store.wakes(name, until, limit).await?.into_iter().map(describe).collect())
    }

    /// Explains what last woke a function before `at`. Without a time, it also says what state the function is in.
    /// Returns `None` if nothing is known.
    pub async fn explain_wake(&self, name: &str, at: Option<Time>) -> Result<Option<WakeExplanation>> {
        let last_wake = self.wakes(name, at.unwrap_or(Time::NEVER), 1).await?.pop();
        let stored = self.store.functions().await?.into_iter().find(|function| *function.name == *name && at.is_none());
        let now = stored.and_then(|function| CurrentState::of(&function.status?));
        Ok((now.is_some() || last_wake.is_some()).then_some(WakeExplanation { now, last_wake }))
    }
}

impl fmt::Display for WakeExplanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut lines = Vec::new();
        if let Some(CurrentState { state, since, until, kept_awake_by, starts_are_failing }) = &self.now {
            let until = until.as_ref().map(|until| format!(", until about {until}")).unwrap_or_default();
            let failing = if *starts_are_failing { "; its starts are failing" } else { "" };
            lines.push(("State", format!("{state} since {since}{until}{failing}")));
            lines.extend(kept_awake_by.clone().map(|cause| ("Kept up by", cause)));
        }
        lines.extend(self.last_wake.iter().map(|wake| ("Woken by", format!("{}, at {}", wake.woken_by, wake.at))));
        f.write_str(&Vec::from_iter(lines.iter().map(|(label, text)| format!("{label:<12}{text}"))).join("\n"))
    }
}
