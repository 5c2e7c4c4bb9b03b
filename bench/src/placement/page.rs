//! The HTML report of a placement simulation.

use maud::{Markup, html};

use super::summary::{PolicyResult, Summary};
use crate::html::chart::{Axis, Chart, legend, short};

/// The style sheet classes that give the policies their colours.
const TINTS: [&str; 10] =
    ["ours", "forecast", "kpa", "keep-alive", "hpa", "histogram", "demand", "lstm", "dqn", "hpaqt"];
/// The position of zero misses on the logarithmic scale, in per cent.
const NO_MISSES: f64 = 0.001;

pub(crate) fn page(summary: &Summary) -> Markup {
    let tinted = Vec::from_iter(TINTS.into_iter().cycle().zip(&summary.policies));
    let learners = Vec::from_iter(tinted.iter().copied().filter(|(_, result)| result.rewards.len() > 1));
    let body = html! {
        h1 { "Placement" }
        p.note { (summary.heading()) ". This is a simulation." }
        h2 { "Energy against SLA misses" }
        (trade_off(&tinted))
        div.wide { table {
            tr { @for heading in Summary::HEADINGS { th { (heading) } } }
            @for result in &summary.policies { tr { @for cell in result.cells() { td { (cell) } } } }
        } }
        @for note in summary.notes() { p.note { (note) } }
        @if !learners.is_empty() {
            h2 { "Convergence" }
            (convergence(&learners))
        }
    };
    crate::html::document("Preheat placement", body)
}

fn names(results: &[(&str, &PolicyResult)]) -> Markup {
    legend(results.iter().map(|(tint, result)| (*tint, result.policy.as_str())))
}

fn trade_off(results: &[(&str, &PolicyResult)]) -> Markup {
    // Returns the point that lies the given number of error margins from the mean on each axis.
    let at = |PolicyResult { figures, margins, .. }: &PolicyResult, (across, up): (f64, f64)| {
        let misses = 100.0 * (1.0 - figures.sla_share + up * margins.sla_share);
        ((figures.energy_kwh + across * margins.energy_kwh).max(1e-9), misses.max(NO_MISSES))
    };
    let axis = |of: fn((f64, f64)) -> f64, label: fn(f64) -> String| {
        let values = |side: f64| results.iter().map(move |(_, result)| of(at(result, (side, side.max(0.0)))));
        Axis::logarithmic(values(-1.0).fold(f64::MAX, f64::min), values(1.0).fold(0.0, f64::max), label)
    };
    let x = axis(|at| at.0, |energy| format!("{} kWh", short(energy)));
    let chart = Chart { height: 400.0, x, y: axis(|at| at.1, |misses| format!("{}%", short(misses))) };
    let marks = html! {
        @for (tint, result) in results.iter().rev() {
            @for arms in [[(-1.0, 0.0), (1.0, 0.0)], [(0.0, -1.0), (0.0, 1.0)]] {
                polyline class=(tint) points=(chart.points(arms.into_iter().map(|arm| at(result, arm)))) {}
            }
            @let (across, down) = chart.place(at(result, (0.0, 0.0)));
            circle class=(tint) cx=(across) cy=(down) r="6" { title { (result.policy) } }
        }
    };
    html! {
        (chart.draw("Late or lost jobs against energy used, with 95% intervals. Lower left is better.", marks))
        (names(results))
    }
}

fn convergence(results: &[(&str, &PolicyResult)]) -> Markup {
    let rewards = || results.iter().flat_map(|(_, result)| result.rewards.iter().copied());
    let (lowest, highest) = (rewards().fold(f64::MAX, f64::min) - 0.01, rewards().fold(f64::MIN, f64::max) + 0.01);
    let ticks = (0..=4).map(|tick| lowest + f64::from(tick) * (highest - lowest) / 4.0);
    let y = Axis::with_ticks((lowest, highest), ticks.map(|tick| (tick, format!("{tick:.2}"))).collect());
    let chart = Chart { height: 320.0, x: Axis::from_zero(results[0].1.rewards.len() as f64 - 1.0), y };
    let marks = html! {
        @for (tint, result) in results {
            polyline class=(tint) points=(chart.points((0..).map(f64::from).zip(result.rewards.iter().copied()))) {}
        }
    };
    html! { (chart.draw("Reward on jobs not used for training, by training episode", marks)) (names(results)) }
}
