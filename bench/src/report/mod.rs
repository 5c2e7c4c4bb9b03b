//! `--report`: one HTML page that has no script and loads nothing from elsewhere. The templates escape every name.

mod config;
mod functions;
mod opening;
mod timelines;
mod trade_off;

use std::collections::BTreeSet;
use std::ops::Range;

use maud::{Markup, html};
use preheat_core::{Duration, Time, dollars};
use preheat_traces::{Function, Trace, minute_start};

use crate::counts::grouped;
use crate::html::document;
use crate::summary::Summary;
use crate::{Figures, Outcome, ReplayModel};

/// The maximum number of points in a timeline.
const POINTS: u64 = 360;
const WEEK_STEP: Duration = Duration::from_secs(30 * 60);

pub(crate) struct Report<'a> {
    pub(crate) trace: &'a Trace,
    pub(crate) model: &'a ReplayModel,
    pub(crate) summary: &'a Summary,
    /// The outcomes of the summary's first two policies: the one that the page is about, and its baseline.
    pub(crate) outcomes: [&'a Outcome; 2],
    /// For each function, the minutes that both outcomes record individually.
    pub(crate) details: &'a [Range<u32>],
    /// The policy to recommend: its index in the summary, and its outcome.
    pub(crate) best: Option<(usize, &'a Outcome)>,
    /// The assumptions, each a sentence without its full stop.
    pub(crate) assumptions: &'a [String],
}

/// Returns the times that divide the scored window into the steps of the overview and of the week's chart.
pub(crate) fn marks(trace: &Trace, from: Time) -> Vec<Time> {
    let steps = |Range { start, end }: Range<Time>, step: Duration| {
        (0..).map(move |steps| start.floor(step) + step * steps).take_while(move |mark| *mark <= end)
    };
    let week = week(trace, from).into_iter().flat_map(|week| steps(week, WEEK_STEP));
    let all = steps(from..trace.end(), overview_step(from, trace.end())).chain(week);
    BTreeSet::from_iter(all.filter(|mark| *mark > from && *mark < trace.end())).into_iter().collect()
}

/// Returns the last whole scored week, from Monday to Sunday, or else the last seven days. It is `None` if the overview
/// shows little more than a week itself.
fn week(trace: &Trace, from: Time) -> Option<Range<Time>> {
    const WEEK: u32 = 7 * 1440;
    let latest = trace.minutes.checked_sub(WEEK).filter(|latest| minute_start(*latest) > from + Duration::DAY)?;
    let starts = (from.index(Duration::MINUTE) as u32..=latest).rev();
    let monday = starts.take(WEEK as usize).find(|minute| trace.local_minute(*minute) % i64::from(WEEK) == 0);
    let start = minute_start(monday.filter(|_| trace.has_dates()).unwrap_or(latest)).floor(WEEK_STEP);
    Some(start..start + Duration::DAY * 7)
}

/// Returns the scored minutes that each function's own charts show: the window with the most active minutes, or the
/// latest such window if there are several.
pub(crate) fn details(trace: &Trace, from: Time) -> Vec<Range<u32>> {
    let (first, length) = (from.index(Duration::MINUTE) as u32, POINTS as u32);
    let detail = |function: &Function| {
        let calls = &function.calls[function.calls.partition_point(|call| call.0 < first)..];
        // The window extends a little past its last call, to show how long instances are kept afterwards.
        let ending_after = |minute: u32| {
            let start = (minute + length / 10).min(trace.minutes).saturating_sub(length).max(first);
            start..(start + length).min(trace.minutes)
        };
        let before = |minute: u32| calls.partition_point(|call| call.0 < minute);
        let windows = calls.iter().map(|call| ending_after(call.0));
        windows.max_by_key(|window| before(window.end) - before(window.start)).unwrap_or(ending_after(trace.minutes))
    };
    trace.functions.iter().map(detail).collect()
}

fn overview_step(from: Time, until: Time) -> Duration {
    Duration::MINUTE * ((until - from).ratio(Duration::MINUTE * POINTS).ceil() as u64).max(1)
}

impl Report<'_> {
    fn names(&self) -> [&str; 2] {
        [0, 1].map(|index| self.summary.policies[index].policy.as_str())
    }

    pub(crate) fn page(&self) -> Markup {
        let [ours, baseline] = self.names();
        let body = html! {
            h1 { (self.sentence()) }
            p.note { (self.summary.heading()) ". This is a simulation. Its assumptions are at the end of the page." }
            (self.comparison())
            (self.trade_off())
            (self.week())
            h2 { "In detail: " code { (ours) } " against " code { (baseline) } }
            (self.headline())
            (self.overview())
            (self.gains_and_losses())
            (self.config())
            h2 { "Assumptions" }
            ul #assumptions { @for assumption in self.assumptions { li { (assumption) "." } } }
        };
        document(&format!("Preheat replay: {ours} against {baseline}"), body)
    }

    fn headline(&self) -> Markup {
        let card = |title: &str, of: fn(&Figures) -> f64, shown: fn(f64) -> String| {
            let [ours, baseline] = self.outcomes.map(|outcome| of(&outcome.total));
            html! {
                div.card {
                    span.note { (title) }
                    strong.better[ours < baseline].worse[ours > baseline] { (change(ours, baseline)) }
                    span { (shown(ours)) " against " (shown(baseline)) }
                }
            }
        };
        let count = |count: f64| grouped(count as u64);
        html! {
            div.cards {
                (card("Cost", |figures| figures.cost_usd, money))
                (card("Idle cost", |figures| figures.idle_usd, money))
                (card("Late calls", |figures| figures.late_calls as f64, count))
                (card("Cold starts", |figures| figures.cold_starts as f64, count))
                (card("All starts", |figures| figures.starts as f64, count))
                @if self.model.cluster.nodes.is_some() {
                    (card("Node-hours", |figures| figures.cluster.unwrap_or_default().node_hours, |hours| format!("{hours:.1}")))
                }
            }
        }
    }
}

fn money(amount: f64) -> String {
    format!("${}", dollars(amount))
}

fn change(ours: f64, baseline: f64) -> String {
    match ours / baseline {
        _ if ours == baseline => "same".into(),
        ratio if !ratio.is_finite() => "more".into(),
        ratio if ratio >= 2.0 => format!("{ratio:.1} ×"),
        ratio => format!("{:+.0}%", (ratio - 1.0) * 100.0).replace('-', "−"),
    }
}
