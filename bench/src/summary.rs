//! A replay's results, as a text table or as JSON.

use comfy_table::{CellAlignment, Table, presets};
use preheat_core::{PolicySpec, WarmTarget, dollars, plural};
use serde::Serialize;

use crate::counts::grouped;
use crate::{ClusterFigures, Figures};

pub(crate) const HEADINGS: [&str; 7] =
    ["Policy", "Cost $", "Idle cost $", "Cold starts", "Starts", "Late calls", "Late %"];

#[derive(Serialize)]
pub(crate) struct Summary {
    pub(crate) functions: usize,
    pub(crate) seed: u64,
    pub(crate) scored_from_seconds: f64,
    pub(crate) scored_until_seconds: f64,
    /// The scored time in words, with dates if the trace has them.
    #[serde(skip)]
    pub(crate) period: String,
    pub(crate) policies: Vec<PolicyResult>,
    /// The conclusion of a sweep. `None` if there was no sweep.
    #[serde(skip)]
    pub(crate) verdict: Option<String>,
}

#[derive(Serialize)]
pub(crate) struct PolicyResult {
    /// The policy as the user wrote it.
    pub(crate) policy: String,
    /// The parsed policy. `None` for a live run.
    #[serde(skip)]
    pub(crate) spec: Option<PolicySpec>,
    /// The target of a replay that the report added to draw its curve.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) warm_target: Option<WarmTarget>,
    #[serde(flatten)]
    pub(crate) figures: Figures,
}

impl Summary {
    pub(crate) fn to_text(&self) -> String {
        let mut table = Table::new();
        table.load_style(presets::ASCII_MARKDOWN);
        table.set_header(HEADINGS);
        let mut notes = String::new();
        for result @ PolicyResult { policy, figures, .. } in &self.policies {
            table.add_row(result.cells());
            let shares = figures.fallback_share.zip(figures.corrected_share);
            if let Some((fell_back, corrected)) = shares.filter(|_| result.warm_target.is_none()) {
                let [fell_back, corrected] = [fell_back, corrected].map(|share| 100.0 * share);
                notes += &format!("\n{policy} fell back to keep-alive in {fell_back:.1}% of the functions' minutes.");
                notes += &if corrected > 0.0 {
                    format!(" The DQN changed the warm count in {corrected:.1}%.")
                } else {
                    String::new()
                };
            }
            if let Some(ClusterFigures { node_hours, full_hours, boots, pulls, migrations }) = figures.cluster {
                let [boots, pulls, moves] = [(boots, "boot"), (pulls, "image pull"), (migrations, "move")]
                    .map(|(count, noun)| plural(grouped(count), noun));
                notes += &format!("\n{policy} used {node_hours:.1} node-hours, with {boots}, {pulls} and {moves}.");
                if full_hours > 0.0 {
                    let minutes = plural(grouped((60.0 * full_hours).ceil() as u64), "minute");
                    notes += &format!(" The cluster was full for {minutes} (see --nodes).");
                }
            }
            if figures.refused_calls > 0 {
                notes += &format!("\n{policy} refused {}.", plural(grouped(figures.refused_calls), "call"));
            }
        }
        table.column_iter_mut().skip(1).for_each(|column| column.set_cell_alignment(CellAlignment::Right));
        notes.extend(self.verdict.iter().map(|verdict| format!("\n{verdict}")));
        format!("{}\n\n{table}\n{notes}", self.heading()).trim_end().to_owned()
    }

    pub(crate) fn heading(&self) -> String {
        let calls = plural(grouped(self.policies.first().map_or(0, |result| result.figures.calls)), "call");
        let functions = plural(grouped(self.functions as u64), "function");
        format!("{functions}, {calls}, {}, seed {}", self.period, self.seed)
    }
}

impl PolicyResult {
    /// Returns the cells of this result's row, in the order of [`HEADINGS`].
    pub(crate) fn cells(&self) -> [String; 7] {
        let Figures { cost_usd, idle_usd, cold_starts, starts, late_calls, .. } = self.figures;
        [
            self.policy.clone(),
            dollars(cost_usd),
            dollars(idle_usd),
            grouped(cold_starts),
            grouped(starts),
            grouped(late_calls),
            format!("{:.3}", 100.0 * self.figures.late_share()),
        ]
    }
}
