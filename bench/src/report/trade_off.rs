//! The chart of cost against late calls, for every policy and setting.

use maud::{Markup, html};
use preheat_core::PolicySpec;

use super::opening::usual_name;
use super::{Report, money};
use crate::counts::grouped;
use crate::html::chart::{Axis, Chart, legend, short};
use crate::summary::{HEADINGS, PolicyResult};

/// The position of zero late calls on the logarithmic scale.
const NO_LATE_CALLS: f64 = 0.5;

/// Returns the policy's name without its options. The name is also the policy's class in the style sheet.
fn family(result: &PolicyResult) -> &'static str {
    result.spec.map_or("", PolicySpec::name)
}

/// The text beside a point. Only the first policy, its targets and the usual policies have one.
fn label(index: usize, result: &PolicyResult) -> Option<String> {
    let own = (index == 0).then(|| result.policy.clone());
    own.or(result.warm_target.map(|target| target.to_string())).or(usual_name(result).map(str::to_owned))
}

fn position(result: &PolicyResult) -> (f64, f64) {
    (result.figures.cost_usd.max(1e-9), (result.figures.late_calls as f64).max(NO_LATE_CALLS))
}

impl Report<'_> {
    pub(super) fn trade_off(&self) -> Markup {
        let results = &self.summary.policies;
        let axis = |of: fn((f64, f64)) -> f64, label: fn(f64) -> String| {
            let values = || results.iter().map(position).map(of);
            Axis::logarithmic(values().fold(f64::MAX, f64::min), values().fold(0.0, f64::max), label)
        };
        let late_label = |calls: f64| match calls {
            NO_LATE_CALLS => "0".into(),
            _ if calls.fract() == 0.0 => short(calls),
            _ => String::new(),
        };
        let chart = Chart {
            height: 440.0,
            x: axis(|at| at.0, |cost| format!("${}", short(cost))),
            y: axis(|at| at.1, late_label),
        };
        let mut families: Vec<&str> = Vec::new();
        results.iter().map(family).for_each(|name| families.extend((!families.contains(&name)).then_some(name)));

        let marks = html! {
            @for name in &families { polyline class=(name) points=(chart.points(frontier(results, name))) {} }
            @for (index, result) in results.iter().enumerate().rev() {
                @let (across, down) = chart.place(position(result));
                @let label = label(index, result);
                circle class=(family(result)) cx=(across) cy=(down) r=(if label.is_some() { 6 } else { 4 }) {
                    title {
                        (result.policy) ": " (money(result.figures.cost_usd)) ", "
                        (grouped(result.figures.late_calls)) " late"
                    }
                }
                @if let Some(label) = label {
                    @let is_on_right = if index == 0 { across < 240.0 } else { across < 720.0 };
                    @let (side, anchor) = if is_on_right { (11, "start") } else { (-11, "end") };
                    text.label x=(across) y=(down) dx=(side) dy=(if index == 0 { 14 } else { -6 })
                        text-anchor=(anchor) { (label) }
                }
            }
        };
        html! {
            h2 { "Cost against waiting" }
            p { (self.summary.verdict.as_deref().unwrap_or_default()) }
            (chart.draw("Late calls against cost in the scored time, on logarithmic scales. Lower left is better.", marks))
            (legend(families.iter().map(|name| (*name, *name))))
            p.note {
                "Each line joins one policy's best settings. A percentage is a " code { "warm_target" } ". "
                "The oracle knows each minute's calls in advance, so it is shown only for reference."
            }
            details {
                summary { "All " (results.len()) " results" }
                div.wide { table {
                    tr { @for heading in HEADINGS { th { (heading) } } }
                    @for result in results { tr { @for cell in result.cells() { td { (cell) } } } }
                } }
            }
        }
    }
}

/// Returns the Pareto frontier of a policy's settings, from the cheapest to the most expensive.
fn frontier(results: &[PolicyResult], name: &str) -> impl Iterator<Item = (f64, f64)> {
    let mut points: Vec<_> = results.iter().filter(|result| family(result) == name).map(position).collect();
    points.sort_by(|a, b| a.0.total_cmp(&b.0));
    points.dedup_by(|dearer, kept| dearer.1 >= kept.1);
    points.into_iter()
}
