//! The functions that gain and lose most.

use maud::{Markup, html};

use super::{Report, money};
use crate::summary::grouped;

const LISTED: usize = 8;
const DRAWN: usize = 3;

impl Report<'_> {
    /// A function's cost plus its late calls at their price, under our policy and the baseline.
    fn burden(&self, place: usize) -> [f64; 2] {
        self.outcomes.map(|outcome| outcome.functions[place].figures.total_usd())
    }

    fn gain(&self, place: usize) -> f64 {
        let [ours, baseline] = self.burden(place);
        baseline - ours
    }

    pub(super) fn gains_and_losses(&self) -> Markup {
        let mut places: Vec<usize> = (0..self.trace.functions.len()).collect();
        places.sort_by(|&a, &b| self.gain(b).abs().total_cmp(&self.gain(a).abs()));
        let side =
            |sign: f64| places.iter().copied().filter(|&place| self.gain(place) * sign > 0.0).collect::<Vec<_>>();
        html! {
            (self.ranking("Functions that gain most", "Gain", &side(1.0)))
            (self.ranking("Functions that lose most", "Loss", &side(-1.0)))
        }
    }

    fn ranking(&self, title: &str, heading: &str, places: &[usize]) -> Markup {
        let name = |place: usize| &*self.trace.functions[place].name;
        html! {
            h2 { (title) }
            p.note {
                (places.len()) " of " (self.trace.functions.len()) ", by cost plus late calls at the scaler's price. "
                "In brackets is " code { (self.names()[1]) } "."
            }
            @if !places.is_empty() {
                div.wide { table {
                    tr { @for heading in ["Function", heading, "Calls", "Cost", "Late calls", "Starts"] { th { (heading) } } }
                    @for &place in places.iter().take(LISTED) {
                        @let [ours, baseline] = self.outcomes.map(|outcome| outcome.functions[place].figures);
                        tr {
                            td.name title=(name(place)) { (name(place)) }
                            td { (money(self.gain(place).abs())) }
                            td { (grouped(ours.calls)) }
                            td { (money(ours.cost_usd)) span.note { " (" (money(baseline.cost_usd)) ")" } }
                            td { (grouped(ours.late_calls)) span.note { " (" (grouped(baseline.late_calls)) ")" } }
                            td { (grouped(ours.starts)) span.note { " (" (grouped(baseline.starts)) ")" } }
                        }
                    }
                } }
            }
            @for (rank, &place) in places.iter().take(DRAWN).enumerate() {
                details open[rank == 0] { summary { "The most active hours of " code { (name(place)) } } (self.detail(place)) }
            }
        }
    }
}
