//! The status of each function, as the gateway and the scaler last reported it.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::Arc;
use std::time::SystemTime;

use preheat_core::{
    Duration, InstanceCounts, Mode, PoolStatus, QTable, Reason, Saving, Savings, Settings, Time, dollars, plural,
};
use preheat_planner::{Decision, Verdict};
use preheat_storage::{Result, StoredFunction, Topic};
use serde::Serialize;
use utoipa::ToSchema;

use super::wakefulness::{AlwaysOn, CurrentState};
use super::{Inspector, table};

/// A running gateway reports every second.
const STALE_AFTER: Duration = Duration::from_secs(3);
/// A running sidecar reports every five seconds.
const SIDECAR_STALE_AFTER: Duration = Duration::from_secs(15);

/// The status of all functions.
#[derive(Serialize)]
pub struct Status {
    #[serde(flatten)]
    pub(crate) overview: Overview,
    /// The functions, sorted by name.
    pub(crate) functions: Vec<Row>,
}

#[derive(Clone, Serialize, ToSchema)]
pub(crate) struct Overview {
    arrangement: &'static str,
    mode: Mode,
    slot_seconds: f64,
    function_count: usize,
    warm_mb: u64,
    budget_mb: Option<u64>,
    memory_limits: Vec<MemoryLimit>,
    savings: Savings,
    /// How many functions are in each state. A sidecar does not know this, or `always_on`.
    states: BTreeMap<String, u32>,
    always_on: Option<AlwaysOn>,
    pub(crate) notes: Vec<String>,
}

#[derive(Clone, Serialize, ToSchema)]
struct MemoryLimit {
    device: Option<String>,
    held_mb: u64,
    limit_mb: u32,
}

#[derive(Clone, Serialize, ToSchema)]
pub(crate) struct Row {
    #[schema(value_type = String)]
    pub(crate) name: Arc<str>,
    now: Option<CurrentState>,
    always_on: Option<AlwaysOn>,
    policy: String,
    mode: Mode,
    /// The number of ready instances. KEDA does not tell a sidecar.
    ready: Option<u32>,
    /// The number of starting instances. A sidecar does not know this, `running` or `waiting`.
    starting: Option<u32>,
    parked: u32,
    running: Option<u32>,
    waiting: Option<u32>,
    target: u32,
    #[schema(value_type = String)]
    because: Reason,
    scaler: &'static str,
    /// The measured memory of a running instance and of a parked one, and how long a resume takes.
    memory_mb: Option<u32>,
    parked_memory_mb: Option<u32>,
    resume_seconds: Option<f64>,
    scorecard: Option<Scorecard>,
    pub(crate) savings: Savings,
    notes: Vec<String>,
}

#[derive(Clone, Copy, Serialize, ToSchema)]
struct Scorecard {
    plan_usd: f64,
    keep_alive_usd: f64,
}

impl Inspector {
    /// Returns the status of all functions.
    pub async fn status(&self) -> Result<Status> {
        let mut decisions = HashMap::<_, Decision>::new();
        for stored in self.store.latest_decisions().await? {
            decisions.insert(stored.function, serde_json::from_str(&stored.detail)?);
        }
        let (savings, mut notices) =
            (self.store.savings().await?, HashMap::<_, _>::from_iter(self.store.notices().await?));
        let (mut functions, mut warm_mb, mut limits) = (Vec::new(), 0, BTreeMap::new());
        let (reported, mut states, mut always_on) = (self.store.last_report().await?, BTreeMap::new(), None);
        for StoredFunction { name, settings, status } in self.store.functions().await? {
            let Some(pool) = status else { continue };
            warm_mb += pool.warm_mb;
            if let Some((held_mb, limit_mb)) = pool.held_of_limit_mb {
                let device = settings.device.clone();
                limits.entry(device.clone()).or_insert(MemoryLimit { device, held_mb: 0, limit_mb }).held_mb += held_mb;
            }
            let mut row = self.row(name.clone(), &settings, &pool, decisions.get(&name));
            row.savings = savings.get(&name).copied().unwrap_or_default();
            row.always_on = self.always_on(&settings, &pool, reported.unwrap_or_default());
            row.always_on.inspect(|own| *always_on.get_or_insert_with(AlwaysOn::default) += *own);
            row.now.iter().for_each(|now| *states.entry(now.state.to_string()).or_default() += 1);
            row.notes.extend(notices.remove(&*name));
            functions.push(row);
        }

        let problems = [notices.remove("").unwrap_or_default(), self.store.notice(Topic::Labels).await?];
        let mut notes = Vec::from_iter(problems.iter().flat_map(|problems| problems.lines()).map(String::from));
        let (reporter, max_age) = (
            self.reporter(),
            if self.is_sidecar { SIDECAR_STALE_AFTER } else { STALE_AFTER + self.slots.longest_report_interval() },
        );
        match reported.map(|reported| Time::from(SystemTime::now()) - reported) {
            Some(age) if age <= max_age => {}
            Some(age) => notes.push(format!(
                "No {reporter} has reported for {:.0} s, so this status may be out of date.",
                age.as_secs_f64()
            )),
            None => notes.push(format!("No {reporter} has reported yet.")),
        }
        if self.is_sidecar && functions.is_empty() {
            notes.push(
                "No service has opted in: label one com.preheat.enabled=true, or set `floors.namespaces`. \
                Only the namespaces in `kubernetes.namespaces` are searched."
                    .into(),
            );
        }
        let mut total = Savings::default();
        savings.values().for_each(|one| total += *one);
        let overview = Overview {
            arrangement: reporter,
            mode: self.controls.mode,
            slot_seconds: self.slots.length.as_secs_f64(),
            function_count: functions.len(),
            warm_mb,
            budget_mb: self.controls.budget_mb,
            memory_limits: limits.into_values().collect(),
            savings: total,
            states,
            always_on,
            notes,
        };
        Ok(Status { overview, functions })
    }

    fn row(&self, name: Arc<str>, settings: &Settings, pool: &PoolStatus, decision: Option<&Decision>) -> Row {
        let (is_planned_for, mode) =
            (settings.policy.needs_scaler() || settings.floor.is_some(), self.controls.mode.resolve(settings.mode));
        let decision = decision.filter(|_| is_planned_for && mode != Mode::Off);
        // The config file may have changed since the running scaler read it.
        let mode = decision.map_or(mode, |decision| if decision.shadow { Mode::Shadow } else { Mode::On });
        // A running scaler takes up to two slots to make its first decision.
        let since = pool.wakefulness.as_ref().map_or(Time::ZERO, |wakefulness| wakefulness.since);
        let is_new = Time::from(SystemTime::now()) < since + self.slots.length * 3;
        let scaler = match decision {
            _ if !is_planned_for => "not used",
            _ if mode == Mode::Off => "off",
            None if pool.measured.start_time.is_none() && pool.instances.starting == 0 && pool.failure.is_none() => {
                "no call yet"
            }
            None if self.is_sidecar || is_new => "no decision yet",
            None => "no decision yet: is the scaler running?",
            Some(decision) if pool.planned || decision.shadow || !decision.verdict.acts() => decision.verdict.name(),
            Some(_) if self.is_sidecar => "plan expired",
            Some(_) => "plan expired: is the scaler running?",
        };
        let scorecard =
            decision.map(|one| Scorecard { plan_usd: one.plan_score, keep_alive_usd: one.keep_alive_score });
        let failure =
            pool.failure.iter().map(|failure| format!("{failure}. Pre-warming is paused until a start succeeds."));
        let rollback = pool
            .rollback
            .iter()
            .map(|cause| format!("rolled back to the last good version, because of a fault in the new one: {cause}."));
        let history = decision.iter().flat_map(|decision| self.describe_missing_history(decision.missing));
        let mut notes = Vec::from_iter(rollback.chain(failure).chain(history));
        if let Some(lost) = decision.filter(|decision| decision.verdict == Verdict::LosingToKeepAlive) {
            let [plan, keep_alive] = [lost.plan_score, lost.keep_alive_score].map(dollars);
            notes.push(format!(
                "using keep-alive, which would recently have cost ${keep_alive} against ${plan} for the plans."
            ));
        }
        notes.extend(decision.and_then(super::describe_target));
        notes.extend(describe_memory(settings, pool));
        notes.extend(pool.q_table.iter().flat_map(describe_q_table));
        let PoolStatus {
            instances: InstanceCounts { starting, ready, parked, leaving: _ },
            target,
            reason: because,
            ..
        } = *pool;
        let [starting, running, waiting] =
            [starting, pool.running, pool.waiting].map(|count| (!self.is_sidecar).then_some(count));
        let (policy, savings) = (settings.policy.to_string(), Savings::default());
        Row {
            name,
            now: CurrentState::of(pool),
            always_on: None,
            policy,
            mode,
            ready: (settings.policy.platform() != Some("KEDA")).then_some(ready),
            starting,
            parked,
            running,
            waiting,
            target,
            because,
            scaler,
            memory_mb: pool.measured.memory_mb,
            parked_memory_mb: pool.measured.known_parked_mb(),
            resume_seconds: pool.measured.resume_time.map(Duration::as_secs_f64),
            scorecard,
            savings,
            notes,
        }
    }
}

fn describe_memory(settings: &Settings, pool: &PoolStatus) -> impl Iterator<Item = String> {
    let is_limited = pool.held_of_limit_mb.is_some();
    let outgrown =
        settings.memory_mb.zip(pool.measured.memory_mb).filter(|(declared, held)| is_limited && held > declared);
    let outgrown = outgrown.map(|(declared, held)| {
        format!(
            "an instance has held {held} MB, but `memory_mb` is {declared}. Raise it, so that a start has enough room."
        )
    });
    let waiting =
        (pool.wants_memory && pool.waiting > 0).then(|| "calls are waiting for room under the memory limit.".into());
    let is_pointless = settings.park.is_on()
        && pool.measured.parked_mb.is_some()
        && settings.priced_memory(&pool.measured).parked_share > 0.95;
    let pointless = is_pointless.then(|| {
        "parking is not seen to free any memory. `preheat doctor` says what it can free; for a GPU, set `parked_memory_mb`.".into()
    });
    pool.parking_failure.iter().map(|cause| format!("{cause}.")).chain(outgrown).chain(waiting).chain(pointless)
}

fn describe_saving(verb_phrase: &str, Saving { since, calls, without, with }: Saving) -> String {
    if calls == 0 {
        return format!("There have been no calls since {since}, so savings cannot be estimated yet.");
    }
    let (avoided, saved) =
        (without.cold_starts.cast_signed() - with.cold_starts.cast_signed(), without.cost_usd - with.cost_usd);
    let (amount, before) = (dollars(saved.abs()), dollars(without.cost_usd));
    let money =
        if saved < 0.0 { format!("for ${amount} on top of ${before}") } else { format!("and ${amount} of ${before}") };
    format!(
        "Over {} since {since}, {verb_phrase} about {avoided} of {}, {money}.",
        plural(calls, "call"),
        plural(without.cold_starts, "cold start")
    )
}

fn describe_q_table(table: &QTable) -> impl Iterator<Item = String> {
    table.rows.iter().map(|row| {
        let mut text = format!(
            "its {} utilisation is {}%, learnt from {}.",
            row.bound,
            row.percent,
            plural(table.steps, "minute")
        );
        for cell in &row.cells {
            text +=
                &format!("\n  {:>3}%  Q = {:>7.3}  after {}", cell.percent, cell.value, plural(cell.visits, "minute"));
        }
        text
    })
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut pools = table([
            "Function", "State", "Policy", "Ready", "Starting", "Parked", "Running", "Waiting", "Target", "Memory",
            "Because", "Scaler",
        ]);
        let mut scores =
            table(["Function", "Score: plans $", "Score: keep-alive $", "Cost $", "Cold starts", "Late calls"]);
        for row in &self.functions {
            let counts = [row.ready, row.starting, Some(row.parked), row.running, row.waiting, Some(row.target)]
                .map(|count| count.map_or("-".into(), |count| count.to_string()));
            let (name, is_shadow) = (row.name.to_string(), row.mode == Mode::Shadow);
            let scaler =
                format!("{}{}", row.scaler, if is_shadow && row.scorecard.is_some() { " (shadow)" } else { "" });
            let memory = match (row.memory_mb, row.parked_memory_mb) {
                (Some(running), Some(parked)) => format!("{running} MB, {parked} parked"),
                (Some(running), None) => format!("{running} MB"),
                (None, _) => "-".into(),
            };
            let state = row.now.as_ref().map_or("-".into(), |now| now.state.to_string());
            pools.add_row([name.clone(), state, row.policy.clone()].into_iter().chain(counts).chain([
                memory,
                row.because.to_string(),
                scaler,
            ]));
            if let Some((score, Saving { without, with, .. })) =
                row.scorecard.zip(if is_shadow { row.savings.shadow } else { row.savings.on })
            {
                scores.add_row([
                    name,
                    dollars(score.plan_usd),
                    dollars(score.keep_alive_usd),
                    format!("{} -> {}", dollars(without.cost_usd), dollars(with.cost_usd)),
                    format!("{} -> {}", without.cold_starts, with.cold_starts),
                    format!("{} -> {}", without.late_calls, with.late_calls),
                ]);
            }
        }
        let Overview { arrangement, savings, budget_mb, memory_limits, warm_mb, notes, .. } = &self.overview;
        let kept = if *arrangement == "sidecar" { "kept warm by floors" } else { "warm without a call" };
        let mut lines = Vec::new();
        lines.extend(savings.on.map(|saving| describe_saving("pre-warming has saved", saving)));
        lines.extend(savings.shadow.map(|saving| describe_saving("in shadow, pre-warming would have saved", saving)));
        lines.extend(budget_mb.map(|budget_mb| format!("{warm_mb} MB are {kept}, of a budget of {budget_mb}.")));
        lines.extend(memory_limits.iter().map(|MemoryLimit { device, held_mb, limit_mb }| {
            let place = device.as_ref().map(|device| format!(" on {device}")).unwrap_or_default();
            format!("Instances{place} count as {held_mb} MB, of a limit of {limit_mb}.")
        }));
        lines
            .extend(self.functions.iter().flat_map(|row| row.notes.iter().map(|note| format!("{}: {note}", row.name))));
        lines.extend(notes.iter().cloned());

        write!(f, "{pools}")?;
        if !scores.is_empty() {
            write!(
                f,
                "\n\nA score is the recent cost of idle time and late calls; lower is better. \
                The other columns are estimated totals, without -> with plans.\n\n{scores}"
            )?;
        }
        if lines.is_empty() { Ok(()) } else { write!(f, "\n\n{}", lines.join("\n")) }
    }
}
