//! The policy that did best, and a config file that gives its result.

use std::cmp::Reverse;

use maud::{Markup, html};
use preheat_core::{PolicySpec, Settings};

use super::{Report, money};
use crate::summary::grouped;
use crate::{Outcome, gateway_config, sweep};

const MAX_FUNCTIONS: usize = 500;
/// A function is given another policy only where that was clearly better, and not by one unlucky call.
const CLEAR_LOSS: f64 = 1.25;
const MIN_CALLS: u64 = 30;

impl Report<'_> {
    pub(super) fn config(&self) -> Markup {
        let best = self.best.and_then(|(place, outcome)| Some((place, self.summary.policies[place].spec?, outcome)));
        let Some((best, policy, outcome)) = best else {
            return html! { h2 { "Recommendation" } p { "None, as no call was scored." } };
        };
        let is_on_knative = sweep::has_sidecar(&self.summary.policies);
        html! {
            h2 { "Recommendation" }
            p #recommendation { (self.reason(best, if is_on_knative { "Knative" } else { "a gateway" })) }
            @match policy {
                _ if policy.platform_timing().is_some() => p { "This is the sidecar. " code { "preheat init --prometheus URL" } " writes its config." },
                _ if is_on_knative => p { "This is Knative's own autoscaler, so on this traffic the sidecar is not worth running." },
                _ => (self.file(policy, outcome)),
            }
        }
    }

    fn reason(&self, best: usize, platform: &str) -> Markup {
        let results = &self.summary.policies;
        let figures = |place: usize| {
            let figures = results[place].figures;
            format!(
                "{} and {} late calls, or {} with those at their price",
                money(figures.cost_usd),
                grouped(figures.late_calls),
                money(figures.total_usd())
            )
        };
        html! {
            "Of the policies that " (platform) " can run, " code { (results[best].policy) } " did best: " (figures(best)) "."
            @if best > 0 { " " code { (results[0].policy) } " came to " (figures(0)) "." }
        }
    }

    fn file(&self, policy: PolicySpec, outcome: &Outcome) -> Markup {
        let mut places: Vec<usize> = (0..self.trace.functions.len()).collect();
        places.sort_by_key(|&place| Reverse(self.outcomes[0].functions[place].figures.calls));

        let shared = self.model.settings(&Default::default(), policy);
        let mut text =
            String::from_iter(self.model.warm_budget_mb.map(|budget_mb| format!("warm_budget_mb = {budget_mb}\n\n")));
        text += &format!("[scaler]\n{}\n[defaults]\n", gateway_config::prices(self.model.prices()));
        text += "command = [\"./serve\"]  # your own program, here or for each function\n";
        text += &format!("{}max = {}\n", gateway_config::defaults(&shared), Settings::default().max.max(shared.min));
        text.extend(places.iter().take(MAX_FUNCTIONS).map(|&place| self.table_of(place, policy, outcome)));
        html! {
            p.note {
                "This config gives that result. Each " code { "max" } " is at least what the replay used. Names that a gateway would not take are shortened."
                @if places.len() > MAX_FUNCTIONS { " These are the " (MAX_FUNCTIONS) " busiest functions." }
            }
            pre #config tabindex="0" { (text) }
        }
    }

    fn table_of(&self, place: usize, policy: PolicySpec, outcome: &Outcome) -> String {
        let (function, own) = (&self.trace.functions[place], &outcome.functions[place]);
        // A config has one `min` for all, so only a policy that was replayed with the same can stand in.
        let min_of = |policy| self.model.settings(function, policy).min;
        let compared = self.summary.policies.iter().zip(self.outcomes);
        let exception = (compared.filter_map(|(result, outcome)| Some((result.spec?, &outcome.functions[place]))))
            .filter(|(other, _)| {
                other.runs_live() && min_of(*other) == min_of(policy) && own.figures.calls >= MIN_CALLS
            })
            .filter(|(_, other)| own.figures.total_usd() > other.figures.total_usd() * CLEAR_LOSS)
            .min_by(|a, b| a.1.figures.total_usd().total_cmp(&b.1.figures.total_usd()));
        let used = exception.map_or(own, |(_, other)| other).max_instances;
        let max = self.model.defaults.given_max().unwrap_or(used.max(Settings::default().max));
        let mut table = gateway_config::function(&function.name, &self.model.settings(function, policy), max);
        table.extend(
            exception.map(|(policy, _)| format!("policy = \"{policy}\"  # it did clearly better in this replay\n")),
        );
        table
    }
}
