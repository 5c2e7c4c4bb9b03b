//! The metrics by which runs are compared.

use std::time::Duration;

use serde::Serialize;

/// The metrics of one run, or a statistic of them over several runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub(crate) struct Figures {
    /// The share of jobs with allowed images that finished.
    pub(crate) completed_share: f64,
    /// The share of jobs with allowed images that finished with no more delay than their class allows.
    pub(crate) sla_share: f64,
    pub(crate) energy_kwh: f64,
    pub(crate) migrations: f64,
    pub(crate) decision_p95_ms: f64,
    /// Jain's fairness index of the workloads' mean speeds.
    pub(crate) fairness: f64,
    pub(crate) imbalance: f64,
    /// The share of invalid submissions (forbidden images and duplicates) that were refused.
    pub(crate) blocked_share: f64,
    /// The number of placements that broke a hard limit, counted by the simulator independently of the placer.
    pub(crate) violations: f64,
    /// The time from a node failure until the last displaced job ran again.
    pub(crate) recovery_seconds: f64,
}

impl Figures {
    /// Applies `combine` to each metric across all `runs`.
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

/// The counters that the engine updates during a run.
#[derive(Default)]
pub(super) struct Tally {
    /// The migrations, the violations and the recovery time, which are reported as they are.
    pub(super) figures: Figures,
    pub(super) allowed: u32,
    pub(super) completed: u32,
    pub(super) in_time: u32,
    pub(super) joules: f64,
    pub(super) decisions: Vec<Duration>,
    /// For each workload, the sum of its jobs' speeds (work divided by elapsed time) and the number of its jobs.
    pub(super) speeds: Vec<(f64, u32)>,
    pub(super) imbalance: f64,
    pub(super) rounds: u32,
    pub(super) invalid: u32,
    pub(super) blocked: u32,
}

impl Tally {
    pub(super) fn figures(mut self) -> Figures {
        let share = |part: u32, whole: u32| if whole == 0 { 1.0 } else { f64::from(part) / f64::from(whole) };
        let speeds =
            Vec::from_iter(self.speeds.iter().filter(|speed| speed.1 > 0).map(|speed| speed.0 / f64::from(speed.1)));
        let squares = speeds.len() as f64 * speeds.iter().map(|speed| speed * speed).sum::<f64>();
        self.decisions.sort_unstable();
        let slow = self.decisions.get(self.decisions.len() * 95 / 100).copied().unwrap_or_default();
        Figures {
            completed_share: share(self.completed, self.allowed),
            sla_share: share(self.in_time, self.allowed),
            energy_kwh: self.joules / 3.6e6,
            decision_p95_ms: slow.as_secs_f64() * 1e3,
            fairness: if squares > 0.0 { speeds.iter().sum::<f64>().powi(2) / squares } else { 1.0 },
            imbalance: self.imbalance / f64::from(self.rounds.max(1)),
            blocked_share: share(self.blocked, self.invalid),
            ..self.figures
        }
    }
}
