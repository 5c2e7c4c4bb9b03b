//! A simulation's results, as text and as JSON.

use comfy_table::{CellAlignment, Table, presets};
use serde::Serialize;

use super::figures::Figures;
use super::statistics::{margin, mean, welch};
use crate::counts::grouped;

#[derive(Serialize)]
pub(crate) struct Summary {
    pub(crate) nodes: usize,
    /// The number of jobs. This and `load` are means over the runs.
    pub(crate) jobs: u64,
    pub(crate) load: f64,
    pub(crate) seeds: Vec<u64>,
    pub(crate) policies: Vec<PolicyResult>,
}

#[derive(Serialize)]
pub(crate) struct PolicyResult {
    /// The policy as it was written on the command line.
    pub(crate) policy: String,
    #[serde(flatten)]
    pub(crate) figures: Figures,
    /// Half the width of each metric's 95% confidence interval.
    pub(crate) margins: Figures,
    /// This and `energy_p_value` come from Welch's test against the first policy.
    sla_p_value: Option<f64>,
    energy_p_value: Option<f64>,
    runs: Vec<Figures>,
    /// The mean reward before training and after each episode.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) rewards: Vec<f64>,
}

impl PolicyResult {
    pub(super) fn new(policy: String, runs: Vec<Figures>, first: Option<&Self>, rewards: Vec<f64>) -> Self {
        let test = |figure: fn(&Figures) -> f64| {
            welch(&Vec::from_iter(first?.runs.iter().map(figure)), &Vec::from_iter(runs.iter().map(figure)))
        };
        Self {
            policy,
            figures: Figures::over(&runs, mean),
            margins: Figures::over(&runs, margin),
            sla_p_value: test(|run| run.sla_share),
            energy_p_value: test(|run| run.energy_kwh),
            runs,
            rewards,
        }
    }

    /// Returns this policy's table row, in the order of [`Summary::HEADINGS`].
    pub(crate) fn cells(&self) -> [String; 10] {
        let Self { figures, margins, .. } = self;
        let within = |figure: f64, margin: f64, decimals: usize| match self.runs.len() {
            1 => format!("{figure:.decimals$}"),
            _ => format!("{figure:.decimals$} ± {margin:.decimals$}"),
        };
        let p =
            |p: Option<f64>| p.map_or(String::new(), |p| if p < 0.001 { "<0.001".into() } else { format!("{p:.3}") });
        [
            self.policy.clone(),
            format!("{:.2}", 100.0 * figures.completed_share),
            within(100.0 * figures.sla_share, 100.0 * margins.sla_share, 2),
            p(self.sla_p_value),
            within(figures.energy_kwh, margins.energy_kwh, 3),
            p(self.energy_p_value),
            format!("{:.0}", figures.migrations),
            format!("{:.4}", figures.fairness),
            format!("{:.3}", figures.imbalance),
            format!("{:.3}", figures.decision_p95_ms),
        ]
    }
}

impl Summary {
    pub(crate) const HEADINGS: [&str; 10] =
        ["Policy", "Completed %", "SLA %", "p", "Energy kWh", "p", "Migrations", "Fairness", "Imbalance", "p95 ms"];

    pub(crate) fn heading(&self) -> String {
        let seeds = match self.seeds.as_slice() {
            [first, .., last] => format!("seeds {first} to {last}"),
            seeds => format!("seed {}", seeds.first().unwrap_or(&0)),
        };
        let (nodes, jobs) = (grouped(self.nodes as u64), grouped(self.jobs));
        format!("{nodes}-node cluster, {jobs}-job workload that requests {:.0}% of it, {seeds}", 100.0 * self.load)
    }

    pub(crate) fn notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        if self.seeds.len() > 1 {
            notes.push(
                "± is the 95% confidence interval, and p is the p-value of Welch's test against the first policy. \
                 p95 is the 95th percentile of the time per decision."
                    .into(),
            );
        }
        for PolicyResult { policy, figures, .. } in &self.policies {
            if figures.violations > 0.0 {
                notes.push(format!("{policy} broke a hard limit {:.0} times.", figures.violations));
            }
            if figures.recovery_seconds > 0.0 {
                notes.push(format!(
                    "{policy} had the failed nodes' jobs running again in {:.1} s.",
                    figures.recovery_seconds
                ));
            }
        }
        let curves = || self.policies.iter().filter(|result| !result.rewards.is_empty());
        // The goal is the weakest learner's best reward, which every learner reaches.
        let best = |result: &PolicyResult| result.rewards.iter().copied().fold(f64::MIN, f64::max);
        let goal = curves().map(best).fold(f64::MAX, f64::min);
        notes.extend(curves().map(|PolicyResult { policy, rewards, .. }| {
            let episodes = rewards.iter().take_while(|reward| **reward < goal).count();
            let (first, last) = (rewards[0], rewards[rewards.len() - 1]);
            format!("{policy}'s reward goes from {first:.3} to {last:.3}, and reaches {goal:.3} at episode {episodes}.")
        }));
        notes
    }

    pub(super) fn to_text(&self) -> String {
        let mut table = Table::new();
        table.load_style(presets::ASCII_MARKDOWN);
        table.set_header(Self::HEADINGS).add_rows(self.policies.iter().map(PolicyResult::cells));
        table.column_iter_mut().skip(1).for_each(|column| column.set_cell_alignment(CellAlignment::Right));
        format!("{}\n\n{table}\n\n{}", self.heading(), self.notes().join("\n")).trim_end().to_owned()
    }
}
