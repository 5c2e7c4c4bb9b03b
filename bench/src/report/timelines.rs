//! Charts of the demand, the forecast and the pool size over time.

use std::collections::BTreeMap;
use std::ops::Range;

use maud::{Markup, html};
use preheat_core::{Duration, Time};
use preheat_traces::{Trace, minute_start};

use super::{Report, WEEK_STEP, overview_step, week};
use crate::FunctionOutcome;
use crate::html::chart::{Axis, Chart, legend};

/// The possible numbers of minutes between the labels of a time axis.
const TICKS: [u64; 13] = [1, 2, 5, 15, 30, 60, 180, 360, 720, 1440, 2880, 10_080, 80_640];

/// The mean values over one step. `from` and `until` are in minutes.
#[derive(Clone, Copy, Default)]
struct Point {
    from: f64,
    until: f64,
    calls: f64,
    forecast: f64,
    instances: [f64; 2],
}

impl Report<'_> {
    pub(super) fn overview(&self) -> Markup {
        let scored = Time::ZERO + Duration::from_secs_f64(self.summary.scored_from_seconds)..self.trace.end();
        let step = overview_step(scored.start, scored.end);
        html! {
            h2 { "Demand, forecast and pool size" }
            p.note { "The charts show all functions together, in steps of " (step) "." }
            (self.timelines(self.outcomes.map(|outcome| outcome.functions.as_slice()), Time::ZERO..scored.end, step))
        }
    }

    pub(super) fn week(&self) -> Markup {
        let from = Time::ZERO + Duration::from_secs_f64(self.summary.scored_from_seconds);
        html! {
            @if let Some(week) = week(self.trace, from) {
                h2 #week { "One week: " (self.trace.describe_period(week.start + WEEK_STEP, week.end - WEEK_STEP)) }
                p.note { "The charts show all functions together. Times are in " (self.trace.time_zone) "." }
                (self.timelines(self.outcomes.map(|outcome| outcome.functions.as_slice()), week, WEEK_STEP))
            }
        }
    }

    /// Draws some hours of one function, minute by minute.
    pub(super) fn detail(&self, index: usize) -> Markup {
        let shown = minute_start(self.details[index].start)..minute_start(self.details[index].end);
        self.timelines(self.outcomes.map(|outcome| &outcome.functions[index..=index]), shown, Duration::MINUTE)
    }

    fn points(&self, functions: [&[FunctionOutcome]; 2], shown: Range<Time>, step: Duration) -> Vec<Point> {
        let mut points = BTreeMap::<Time, Point>::new();
        for (ours, baseline) in functions[0].iter().zip(functions[1]) {
            for (index, edges) in ours.edges.windows(2).enumerate().filter(|(_, edges)| shown.contains(&edges[0])) {
                let [begins, ends] = [edges[0], edges[1]].map(|edge| (edge - Time::ZERO).ratio(Duration::MINUTE));
                let point = points.entry(edges[0].floor(step)).or_insert(Point { from: begins, ..Point::default() });
                point.until = point.until.max(ends);
                point.calls += f64::from(ours.timeline[index].calls);
                point.forecast += f64::from(ours.timeline[index].forecast_calls);
                for (instances, side) in point.instances.iter_mut().zip([ours, baseline]) {
                    *instances += f64::from(side.timeline[index].instance_seconds) / 60.0;
                }
            }
        }
        let mut points = Vec::from_iter(points.into_values());
        for Point { from, until, calls, forecast, instances: [ours, baseline] } in &mut points {
            [calls, forecast, ours, baseline].into_iter().for_each(|total| *total /= *until - *from);
        }
        points
    }

    fn timelines(&self, functions: [&[FunctionOutcome]; 2], shown: Range<Time>, step: Duration) -> Markup {
        let points = self.points(functions, shown, step);
        let has_forecast = self.summary.policies[0].spec.is_some_and(|policy| policy.needs_scaler());
        let [ours, baseline] = self.names();
        let forecast = |point: &Point| point.forecast;
        html! {
            (pair(self.trace, "Calls per minute", &points, ("demand", |point| point.calls),
                has_forecast.then_some(("expected", forecast))))
            (pair(self.trace, "Instances", &points, ("baseline", |point| point.instances[1]),
                Some(("ours", |point| point.instances[0]))))
            (legend([("demand", "calls")].into_iter()
                .chain(has_forecast.then_some(("expected", "forecast")))
                .chain([("baseline", baseline), ("ours", ours)])))
        }
    }
}

type Series = (&'static str, fn(&Point) -> f64);

/// Draws one series as an area, and optionally another as a line over it.
fn pair(trace: &Trace, title: &str, points: &[Point], area: Series, line: Option<Series>) -> Markup {
    let range = (points.first().map_or(0.0, |first| first.from), points.last().map_or(1.0, |last| last.until));
    let highest =
        [Some(area), line].into_iter().flatten().flat_map(|series| points.iter().map(series.1)).fold(0.0, f64::max);
    let chart = Chart { height: 170.0, x: time_axis(trace, range), y: Axis::from_zero(highest.max(1.0)) };
    let steps = |of: fn(&Point) -> f64| {
        points.iter().flat_map(move |point| [(point.from, of(point)), (point.until, of(point))])
    };
    let marks = html! {
        polygon class=(area.0) points=(chart.points(steps(area.1).chain([(range.1, 0.0), (range.0, 0.0)]))) {}
        @if let Some((class, of)) = line { polyline class=(class) points=(chart.points(steps(of))) {} }
    };
    chart.draw(title, marks)
}

fn time_axis(trace: &Trace, range: (f64, f64)) -> Axis {
    let step = TICKS.into_iter().find(|step| (range.1 - range.0) / *step as f64 <= 9.0).unwrap_or(TICKS[12]);
    if trace.has_dates() {
        let minutes = range.0.ceil() as u32..=range.1 as u32;
        let ticks = minutes.filter(|minute| trace.local_minute(*minute) % step.cast_signed() == 0);
        return Axis::with_ticks(range, ticks.map(|minute| (minute.into(), trace.describe_minute(minute))).collect());
    }
    let label = |minute: u64| match (minute / 1440, format!("{:02}:{:02}", minute / 60 % 24, minute % 60)) {
        (0, clock) => clock,
        (days, _) if minute.is_multiple_of(1440) => format!("{days}d"),
        (days, clock) => format!("{days}d {clock}"),
    };
    let minutes = ((range.0.ceil() as u64).div_ceil(step)..=range.1 as u64 / step).map(|tick| tick * step);
    Axis::with_ticks(range, minutes.map(|minute| (minute as f64, label(minute))).collect())
}
