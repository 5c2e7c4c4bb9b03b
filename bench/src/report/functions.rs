//! The report's section on the functions that gain and lose most.

use maud::{Markup, html};
use preheat_core::plural;

use super::{Report, money};
use crate::counts::grouped;

const MAX_LISTED: usize = 8;
const MAX_CHARTED: usize = 3;

impl Report<'_> {
    /// Returns how much less a function's cost plus the price of its late calls is under the first policy than under
    /// the baseline.
    fn gain(&self, index: usize) -> f64 {
        let [ours, baseline] = self.outcomes.map(|outcome| outcome.functions[index].figures.total_usd());
        baseline - ours
    }

    pub(super) fn gains_and_losses(&self) -> Markup {
        let mut indices: Vec<usize> = (0..self.trace.functions.len()).collect();
        indices.sort_by(|&a, &b| self.gain(b).abs().total_cmp(&self.gain(a).abs()));
        let side =
            |sign: f64| indices.iter().copied().filter(|&index| self.gain(index) * sign > 0.0).collect::<Vec<_>>();
        html! {
            (self.ranking("Functions that gain most", "Gain", &side(1.0)))
            (self.ranking("Functions that lose most", "Loss", &side(-1.0)))
        }
    }

    fn ranking(&self, title: &str, heading: &str, indices: &[usize]) -> Markup {
        let name = |index: usize| &*self.trace.functions[index].name;
        html! {
            h2 { (title) }
            p.note {
                "This applies to " (indices.len()) " of " (plural(self.trace.functions.len(), "function"))
                ", ranked by cost plus the price of late calls. "
                "The figures in brackets are for " code { (self.names()[1]) } "."
            }
            @if !indices.is_empty() {
                div.wide { table {
                    tr {
                        @for heading in ["Function", heading, "Calls", "Cost", "Late calls", "Starts"] {
                            th { (heading) }
                        }
                    }
                    @for &index in indices.iter().take(MAX_LISTED) {
                        @let [ours, baseline] = self.outcomes.map(|outcome| outcome.functions[index].figures);
                        tr {
                            td.name title=(name(index)) { (name(index)) }
                            td { (money(self.gain(index).abs())) }
                            td { (grouped(ours.calls)) }
                            td { (money(ours.cost_usd)) span.note { " (" (money(baseline.cost_usd)) ")" } }
                            td { (grouped(ours.late_calls)) span.note { " (" (grouped(baseline.late_calls)) ")" } }
                            td { (grouped(ours.starts)) span.note { " (" (grouped(baseline.starts)) ")" } }
                        }
                    }
                } }
            }
            @for (rank, &index) in indices.iter().take(MAX_CHARTED).enumerate() {
                details open[rank == 0] {
                    summary { "The most active hours of " code { (name(index)) } }
                    (self.detail(index))
                }
            }
        }
    }
}
