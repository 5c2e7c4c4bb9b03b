//! What a run is judged by.

use std::time::Duration;

use serde::Serialize;

/// Of one run, or the mean of several.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub(crate) struct Figures {
    /// Of the jobs whose images are allowed.
    pub(crate) completed_share: f64,
    /// Of those jobs: finished, and delayed by no more than their class allows.
    pub(crate) sla_share: f64,
    pub(crate) energy_kwh: f64,
    pub(crate) migrations: f64,
    pub(crate) decision_p95_ms: f64,
    /// Jain's index of the workloads' mean pace.
    pub(crate) fairness: f64,
    pub(crate) imbalance: f64,
    /// Of the jobs with a forbidden image, and of those submitted twice.
    pub(crate) blocked_share: f64,
    /// Placements over capacity, below the clearance, or of a forbidden image, as the simulator itself counts them.
    pub(crate) violations: f64,
    /// After a failure, until the last of its jobs ran again.
    pub(crate) recovery_seconds: f64,
}

impl Figures {
    /// Each figure of the result is `combine` of that figure in every run.
    pub(super) fn over(runs: &[Self], combine: fn(&[f64]) -> f64) -> Self {
        let of = |figure: fn(&Self) -> f64| combine(&Vec::from_iter(runs.iter().map(figure)));
        Self {
            completed_share: of(|run| run.completed_share),
            sla_share: of(|run| run.sla_share),
            energy_kwh: of(|run| run.energy_kwh),
            migrations: of(|run| run.migrations),
            decision_p95_ms: of(|run| run.decision_p95_ms),
            fairness: of(|run| run.fairness),
            imbalance: of(|run| run.imbalance),
            blocked_share: of(|run| run.blocked_share),
            violations: of(|run| run.violations),
            recovery_seconds: of(|run| run.recovery_seconds),
        }
    }
}

/// What the engine counts as it goes.
#[derive(Default)]
pub(super) struct Tally {
    pub(super) allowed: u32,
    pub(super) completed: u32,
    pub(super) in_time: u32,
    pub(super) joules: f64,
    pub(super) migrations: u32,
    pub(super) decisions: Vec<Duration>,
    /// For each workload: the sum of its jobs' work over their whole time, and how many they are.
    pub(super) paces: Vec<(f64, u32)>,
    pub(super) imbalance: f64,
    pub(super) rounds: u32,
    pub(super) illicit: u32,
    pub(super) blocked: u32,
    pub(super) violations: u32,
    pub(super) recovery_seconds: f64,
}

impl Tally {
    pub(super) fn figures(mut self) -> Figures {
        let share = |part: u32, whole: u32| if whole == 0 { 1.0 } else { f64::from(part) / f64::from(whole) };
        let paces = Vec::from_iter(self.paces.iter().filter(|pace| pace.1 > 0).map(|pace| pace.0 / f64::from(pace.1)));
        let squares = paces.len() as f64 * paces.iter().map(|pace| pace * pace).sum::<f64>();
        self.decisions.sort_unstable();
        let slow = self.decisions.get(self.decisions.len() * 95 / 100).copied().unwrap_or_default();
        Figures {
            completed_share: share(self.completed, self.allowed),
            sla_share: share(self.in_time, self.allowed),
            energy_kwh: self.joules / 3.6e6,
            migrations: self.migrations.into(),
            decision_p95_ms: slow.as_secs_f64() * 1e3,
            fairness: if squares > 0.0 { paces.iter().sum::<f64>().powi(2) / squares } else { 1.0 },
            imbalance: self.imbalance / f64::from(self.rounds.max(1)),
            blocked_share: share(self.blocked, self.illicit),
            violations: self.violations.into(),
            recovery_seconds: self.recovery_seconds,
        }
    }
}
