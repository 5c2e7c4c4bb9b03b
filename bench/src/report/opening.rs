//! The top of the report: one sentence, and a table of what each usual way of running the functions would cost.

use maud::{Markup, html};
use preheat_core::{Duration, PolicySpec};

use super::Report;
use crate::Figures;
use crate::counts::grouped;
use crate::summary::PolicyResult;

const MONTH: Duration = Duration::from_secs(30 * 86_400);

/// The policies that people use today, with their everyday names.
const USUAL: [(&str, &str); 6] = [
    ("always-on", "Always on"),
    ("keep-alive:idle=10m", "A 10-minute timer"),
    ("kpa:delay=5m", "Knative, with a 5-minute delay"),
    ("keda", "KEDA"),
    ("openfaas", "OpenFaaS"),
    ("schedule", "Your schedule"),
];

/// Returns the everyday name of a result, if it is one of the [`USUAL`] policies.
pub(super) fn usual_name(result: &PolicyResult) -> Option<&'static str> {
    USUAL.into_iter().find(|(policy, _)| policy.parse().ok() == result.spec).map(|(_, name)| name)
}

impl Report<'_> {
    fn monthly(&self, figures: &Figures) -> String {
        let scored = self.summary.scored_until_seconds - self.summary.scored_from_seconds;
        let amount = figures.cost_usd * MONTH.as_secs_f64() / scored;
        if amount >= 10.0 { format!("${}", grouped(amount.round() as u64)) } else { super::money(amount) }
    }

    /// The first policy's result in one sentence.
    pub(crate) fn sentence(&self) -> String {
        let results = &self.summary.policies;
        let (ours, cost) = (&results[0], self.monthly(&results[0].figures));
        let name = if ours.spec.is_some_and(PolicySpec::needs_scaler) { "Preheat" } else { &ours.policy };
        let waiting = waiting(&ours.figures);
        match results[1..].iter().find(|result| result.spec == Some(PolicySpec::ALWAYS_ON)) {
            Some(always_on) => {
                format!(
                    "Always-on costs {} a month; {name} costs {cost}, and {waiting}.",
                    self.monthly(&always_on.figures)
                )
            }
            None => format!("With {name}, these functions cost {cost} a month, and {waiting}."),
        }
    }

    pub(super) fn comparison(&self) -> Markup {
        let results = &self.summary.policies;
        let usual = results[1..].iter().filter_map(|result| Some((usual_name(result)?.to_owned(), result)));
        let at_targets = results
            .iter()
            .filter_map(|result| Some((format!("Preheat, with warm_target = \"{}\"", result.warm_target?), result)));
        let is_ours = results[0].spec.is_some_and(PolicySpec::needs_scaler);
        let first = if is_ours { format!("Preheat ({})", results[0].policy) } else { results[0].policy.clone() };
        let rows = [(first, &results[0])].into_iter().chain(usual).chain(at_targets);
        html! {
            div.wide { table #comparison {
                tr {
                    th { "How the functions run" } th { "Cost a month" } th { "Calls in 1,000 that wait" }
                    @if self.model.cluster.nodes.is_some() { th { "Node-hours in the replay" } }
                }
                @for (index, (name, result)) in rows.enumerate() {
                    tr.first[index == 0] {
                        td { (name) }
                        td { (self.monthly(&result.figures)) }
                        td { (format!("{:.1}", 1000.0 * result.figures.late_share())) }
                        @if let Some(cluster) = result.figures.cluster { td { (format!("{:.1}", cluster.node_hours)) } }
                    }
                }
            } }
            p.note {
                "A call counts as waiting if it takes over " (self.model.defaults.slo) " to get an instance. "
                "A month is 30 days like the ones that were scored. Always-on keeps one instance of every function."
                @if self.model.schedule.is_empty() {
                    " To compare with your own schedule, add " code { "--schedule" } "."
                }
            }
        }
    }
}

/// Says how many calls wait, out of the smallest power of ten that gives at least 3.
fn waiting(figures: &Figures) -> String {
    let out_of = |calls: u64| ((figures.late_share() * calls as f64).round() as u64, calls);
    let counts = [100, 1000, 10_000, 100_000].map(out_of);
    match counts.into_iter().find(|(late, _)| *late >= 3).unwrap_or(out_of(1_000_000)) {
        _ if figures.late_calls == 0 => "no call waits".into(),
        (..2, _) => "about one call in a million waits, or fewer".into(),
        (late, calls) => format!("{late} calls in {} wait", grouped(calls)),
    }
}

#[test]
fn the_waiting_calls_are_given_out_of_a_round_number() {
    for (late_calls, expected) in [
        (0, "no call waits"),
        (1, "about one call in a million waits, or fewer"),
        (31_000, "3 calls in 1,000 wait"),
        (140_000, "14 calls in 1,000 wait"),
        (10_000_000, "100 calls in 100 wait"),
    ] {
        assert_eq!(waiting(&Figures { calls: 10_000_000, late_calls, ..Figures::default() }), expected);
    }
}
