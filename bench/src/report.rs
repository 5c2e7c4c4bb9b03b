//! A replay's results, for people and for scripts.

use comfy_table::{CellAlignment, Table, presets};
use serde::Serialize;

use crate::Figures;

#[derive(Serialize)]
pub(crate) struct Report {
    pub(crate) functions: usize,
    pub(crate) seed: u64,
    pub(crate) scored_from_seconds: f64,
    pub(crate) scored_until_seconds: f64,
    pub(crate) policies: Vec<PolicyResult>,
}

#[derive(Serialize)]
pub(crate) struct PolicyResult {
    /// As the user wrote it.
    pub(crate) policy: String,
    #[serde(flatten)]
    pub(crate) figures: Figures,
}

impl Report {
    pub(crate) fn to_text(&self) -> String {
        let mut table = Table::new();
        table.load_style(presets::ASCII_MARKDOWN);
        table.set_header(["Policy", "Cost $", "of it idle $", "Cold starts", "Starts", "Late calls", "Late %"]);
        let mut notes = String::new();
        for PolicyResult { policy, figures } in &self.policies {
            table.add_row([
                policy.clone(),
                dollars(figures.cost_usd),
                dollars(figures.idle_usd),
                grouped(figures.cold_starts),
                grouped(figures.starts),
                grouped(figures.late_calls),
                format!("{:.3}", 100.0 * figures.late_calls as f64 / figures.calls.max(1) as f64),
            ]);
            if let (Some(fell_back), Some(corrected)) = (figures.fallback_share, figures.corrected_share) {
                let [fell_back, corrected] = [fell_back, corrected].map(|share| 100.0 * share);
                notes += &format!("\n{policy} fell back to keep-alive in {fell_back:.1}% of slots.");
                notes += &if corrected > 0.0 { format!(" The DQN changed {corrected:.1}%.") } else { String::new() };
            }
            if figures.refused_calls > 0 {
                notes += &format!("\n{policy} refused {} calls.", grouped(figures.refused_calls));
            }
        }
        table.column_iter_mut().skip(1).for_each(|column| column.set_cell_alignment(CellAlignment::Right));

        let calls = grouped(self.policies.first().map_or(0, |result| result.figures.calls));
        let [from, until] =
            [self.scored_from_seconds, self.scored_until_seconds].map(preheat_core::Span::from_secs_f64);
        let functions = grouped(self.functions as u64);
        let heading = format!("{functions} functions, {calls} calls scored from {from} to {until}, seed {}", self.seed);
        format!("{heading}\n\n{table}\n{notes}").trim_end().to_owned()
    }
}

/// At least three significant digits, so that small traces do not read as free.
fn dollars(amount: f64) -> String {
    let decimals = if amount > 0.0 { (2.0 - amount.log10().floor()).clamp(2.0, 9.0) as usize } else { 2 };
    format!("{amount:.decimals$}")
}

fn grouped(count: u64) -> String {
    indicatif::HumanCount(count).to_string()
}
