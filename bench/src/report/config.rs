//! Recommends the policy that did best, with a config file that reproduces its result.

use std::cmp::Reverse;

use maud::{Markup, html};
use preheat_core::{PolicySpec, Settings, TimeZone, plural};

use super::{Report, money};
use crate::counts::grouped;
use crate::{Outcome, gateway_config, sweep};

const MAX_FUNCTIONS: usize = 500;
/// A function gets another policy only if that policy was better by this factor. `MIN_CALLS` keeps one unlucky call
/// from deciding it.
const CLEAR_WIN_FACTOR: f64 = 1.25;
const MIN_CALLS: u64 = 30;

impl Report<'_> {
    pub(super) fn config(&self) -> Markup {
        let best = self.best.and_then(|(index, outcome)| Some((index, self.summary.policies[index].spec?, outcome)));
        let Some((best, policy, outcome)) = best else {
            return html! { h2 { "Recommendation" } p { "There is no recommendation, because no call was scored." } };
        };
        let platform = sweep::sidecar_platform(&self.summary.policies);
        html! {
            h2 { "Recommendation" }
            p #recommendation { (self.reason(best, platform.unwrap_or("a gateway"))) }
            @match policy {
                _ if policy.platform_timing().is_some() => p {
                    "This policy is " (platform.unwrap_or_default()) "'s autoscaler with the Preheat sidecar. Run "
                    code { "preheat init --prometheus URL" } " to write the sidecar's config."
                },
                _ if platform.is_some() => p {
                    "This policy is " (platform.unwrap_or_default())
                    "'s own autoscaler, so the sidecar is not worth running for this traffic."
                },
                _ => (self.file(policy, outcome)),
            }
        }
    }

    fn reason(&self, best: usize, platform: &str) -> Markup {
        let results = &self.summary.policies;
        let figures = |index: usize| {
            let figures = results[index].figures;
            format!(
                "it cost {} with {}, or {} including the price of late calls",
                money(figures.cost_usd),
                plural(grouped(figures.late_calls), "late call"),
                money(figures.total_usd())
            )
        };
        html! {
            "Of the policies that " (platform) " can run, " code { (results[best].policy) } " did best: "
            (figures(best)) "."
            @if best > 0 { " With " code { (results[0].policy) } ", " (figures(0)) "." }
        }
    }

    fn file(&self, policy: PolicySpec, outcome: &Outcome) -> Markup {
        let mut indices: Vec<usize> = (0..self.trace.functions.len()).collect();
        indices.sort_by_key(|&index| Reverse(self.outcomes[0].functions[index].figures.calls));

        let shared = self.model.settings(&Default::default(), policy);
        let zone = Some(&self.trace.time_zone).filter(|zone| **zone != TimeZone::default());
        let mut text = String::from_iter(zone.map(|zone| format!("time_zone = \"{zone}\"\n")));
        text.extend(self.model.warm_budget_mb.map(|budget_mb| format!("warm_budget_mb = {budget_mb}\n")));
        text.extend(self.model.memory_limit_mb.map(|limit_mb| format!("memory_limit_mb = {limit_mb}\n")));
        text += &format!("\n[scaler]\n{}\n[defaults]\n", gateway_config::prices(self.model.prices()));
        text += "command = [\"./serve\"]  # replace with your program, here or in each function\n";
        text += &format!("{}max = {}\n", gateway_config::defaults(&shared), Settings::default().max.max(shared.min));
        text.extend(indices.iter().take(MAX_FUNCTIONS).map(|&index| self.table_of(index, policy, outcome)));
        html! {
            p.note {
                "This config reproduces the result. Each " code { "max" }
                " is at least the number of instances that the replay used. "
                "Names that a gateway would reject are shortened."
                @if indices.len() > MAX_FUNCTIONS { " It lists only the " (MAX_FUNCTIONS) " busiest functions." }
            }
            pre #config tabindex="0" { (text) }
        }
    }

    fn table_of(&self, index: usize, policy: PolicySpec, outcome: &Outcome) -> String {
        let (function, own) = (&self.trace.functions[index], &outcome.functions[index]);
        // A config has one `min` for all functions, so only a policy that was replayed with the same `min` can be used.
        let min_of = |policy| self.model.settings(function, policy).min;
        let compared = self.summary.policies.iter().zip(self.outcomes);
        let exception = (compared.filter_map(|(result, outcome)| Some((result.spec?, &outcome.functions[index]))))
            .filter(|(other, _)| {
                other.runs_live() && min_of(*other) == min_of(policy) && own.figures.calls >= MIN_CALLS
            })
            .filter(|(_, other)| own.figures.total_usd() > other.figures.total_usd() * CLEAR_WIN_FACTOR)
            .min_by(|a, b| a.1.figures.total_usd().total_cmp(&b.1.figures.total_usd()));
        let used = exception.map_or(own, |(_, other)| other).max_instances;
        let max = self.model.defaults.given_max().unwrap_or(used.max(Settings::default().max));
        let mut table = gateway_config::function(&function.name, &self.model.settings(function, policy), max);
        table.extend(
            exception.map(|(policy, _)| format!("policy = \"{policy}\"  # did clearly better for this function\n")),
        );
        table
    }
}
