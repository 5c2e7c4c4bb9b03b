//! A config file that gives the replayed result.

use std::cmp::Reverse;

use maud::{Markup, html};
use preheat_core::{PolicySpec, Settings};

use super::Report;
use crate::gateway_config;

const MOST_FUNCTIONS: usize = 500;
/// A function is given the baseline only where that was clearly better, and not by one unlucky call.
const CLEAR_LOSS: f64 = 1.25;
const LEAST_CALLS: u64 = 30;

impl Report<'_> {
    pub(super) fn config(&self) -> Markup {
        let policy_at = |place: usize| self.summary.policies[place].spec.filter(|policy| policy.runs_live());
        if matches!(self.summary.policies[0].spec, Some(PolicySpec::KpaFloor(..))) {
            return html! { h2 { "A config to paste" } p { "This is the sidecar. " code { "preheat init --prometheus URL" } " writes its config." } };
        }
        let Some(policy) = policy_at(0) else {
            return html! { h2 { "A config to paste" } p { "None: " code { (self.names()[0]) } " runs only in replays." } };
        };
        let mut places: Vec<usize> = (0..self.trace.functions.len()).collect();
        places.sort_by_key(|&place| Reverse(self.outcomes[0].functions[place].figures.calls));

        let shared = self.model.settings(&Default::default(), policy);
        let mut text = format!("[scaler]\n{}\n[defaults]\n", gateway_config::prices(self.model.prices()));
        text += "command = [\"./serve\"]  # your own program, here or for each function\n";
        text += &format!("{}max = {}\n", gateway_config::defaults(&shared), Settings::default().max.max(shared.min));
        text.extend(places.iter().take(MOST_FUNCTIONS).map(|&place| self.table_of(place, policy, policy_at(1))));
        html! {
            h2 { "A config to paste" }
            p.note {
                "Each " code { "max" } " is at least what the replay used. Names that a gateway would not take are shortened."
                @if places.len() > MOST_FUNCTIONS { " These are the " (MOST_FUNCTIONS) " busiest functions." }
            }
            pre #config tabindex="0" { (text) }
        }
    }

    fn table_of(&self, place: usize, policy: PolicySpec, baseline: Option<PolicySpec>) -> String {
        let (function, [ours, theirs]) = (&self.trace.functions[place], self.burden(place));
        let has_lost = ours > theirs * CLEAR_LOSS && self.outcomes[0].functions[place].figures.calls >= LEAST_CALLS;
        let exception = baseline.filter(|_| has_lost);
        let used = self.outcomes[usize::from(exception.is_some())].functions[place].most_instances;
        let max = self.model.max.unwrap_or(used.max(Settings::default().max));
        let mut table = gateway_config::function(&function.name, &self.model.settings(function, policy), max);
        table
            .extend(exception.map(|policy| format!("policy = \"{policy}\"  # it did clearly better in this replay\n")));
        table
    }
}
