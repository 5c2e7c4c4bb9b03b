//! Demand, forecast and pool over time.

use maud::{Markup, html};
use preheat_core::{Span, Time};

use super::chart::{Axis, Chart, legend};
use super::{Report, detail_starts, overview_step};
use crate::{FunctionOutcome, Stretch};

/// Minutes between the labels of a time axis.
const TICKS: [u64; 13] = [1, 2, 5, 15, 30, 60, 180, 360, 720, 1440, 2880, 10_080, 80_640];

/// Means over a step, whose ends are in minutes.
#[derive(Clone, Copy, Default)]
struct Point {
    from: f64,
    until: f64,
    calls: f64,
    forecast: f64,
    instances: [f64; 2],
}

impl Report<'_> {
    fn window(&self) -> (Time, Time) {
        (self.outcomes[0].edges[0], self.trace.end())
    }

    pub(super) fn overview(&self) -> Markup {
        let (from, until) = self.window();
        let step = overview_step(from, until);
        html! {
            h2 { "Demand, forecast and pool" }
            p.note { "All functions together, in steps of " (step) "." }
            (self.timelines(self.outcomes.map(|outcome| outcome.functions.as_slice()), from, step))
        }
    }

    /// The last hours of one function, minute by minute.
    pub(super) fn detail(&self, place: usize) -> Markup {
        let (from, until) = self.window();
        self.timelines(
            self.outcomes.map(|outcome| &outcome.functions[place..=place]),
            detail_starts(from, until),
            Span::MINUTE,
        )
    }

    fn points(&self, functions: [&[FunctionOutcome]; 2], from: Time, step: Span) -> Vec<Point> {
        let mut points: Vec<Point> = Vec::new();
        for (index, edges) in self.outcomes[0].edges.windows(2).enumerate().filter(|(_, edges)| edges[0] >= from) {
            let [begins, ends] = [edges[0], edges[1]].map(|edge| (edge - Time::ZERO).ratio(Span::MINUTE));
            let sum = |side: usize, of: fn(&Stretch) -> f32| -> f64 {
                functions[side].iter().map(|function| f64::from(of(&function.timeline[index]))).sum()
            };
            let open = points.pop_if(|_| edges[0].floor(step) != edges[0]);
            let point = open.unwrap_or(Point { from: begins, ..Point::default() });
            points.push(Point {
                until: ends,
                calls: point.calls + sum(0, |stretch| stretch.calls),
                forecast: point.forecast + sum(0, |stretch| stretch.forecast_calls),
                instances: [0, 1]
                    .map(|side| point.instances[side] + sum(side, |stretch| stretch.instance_seconds) / 60.0),
                ..point
            });
        }
        for Point { from, until, calls, forecast, instances: [ours, baseline] } in &mut points {
            [calls, forecast, ours, baseline].into_iter().for_each(|total| *total /= *until - *from);
        }
        points
    }

    fn timelines(&self, functions: [&[FunctionOutcome]; 2], from: Time, step: Span) -> Markup {
        let points = self.points(functions, from, step);
        let has_forecast = self.summary.policies[0].spec.is_some_and(|policy| policy.needs_scaler());
        let [ours, baseline] = self.names();
        let forecast = |point: &Point| point.forecast;
        html! {
            (pair("Calls a minute", &points, ("demand", |point| point.calls), has_forecast.then_some(("expected", forecast))))
            (pair("Instances", &points, ("baseline", |point| point.instances[1]), Some(("ours", |point| point.instances[0]))))
            (legend([("demand", "calls")].into_iter().chain(has_forecast.then_some(("expected", "forecast"))).chain([("baseline", baseline), ("ours", ours)])))
        }
    }
}

type Series = (&'static str, fn(&Point) -> f64);

/// One series as an area, and another as a line over it.
fn pair(title: &str, points: &[Point], area: Series, line: Option<Series>) -> Markup {
    let range = (points.first().map_or(0.0, |first| first.from), points.last().map_or(1.0, |last| last.until));
    let most =
        [Some(area), line].into_iter().flatten().flat_map(|series| points.iter().map(series.1)).fold(0.0, f64::max);
    let chart = Chart { height: 170.0, x: time_axis(range), y: Axis::from_zero(most.max(1.0)) };
    let steps = |of: fn(&Point) -> f64| {
        points.iter().flat_map(move |point| [(point.from, of(point)), (point.until, of(point))])
    };
    let marks = html! {
        polygon class=(area.0) points=(chart.points(steps(area.1).chain([(range.1, 0.0), (range.0, 0.0)]))) {}
        @if let Some((class, of)) = line { polyline class=(class) points=(chart.points(steps(of))) {} }
    };
    chart.draw(title, marks)
}

fn time_axis(range: (f64, f64)) -> Axis {
    let step = TICKS.into_iter().find(|step| (range.1 - range.0) / *step as f64 <= 9.0).unwrap_or(TICKS[12]);
    let label = |minute: u64| match (minute / 1440, format!("{:02}:{:02}", minute / 60 % 24, minute % 60)) {
        (0, clock) => clock,
        (days, _) if minute.is_multiple_of(1440) => format!("{days}d"),
        (days, clock) => format!("{days}d {clock}"),
    };
    let minutes = ((range.0.ceil() as u64).div_ceil(step)..=range.1 as u64 / step).map(|tick| tick * step);
    Axis::with_ticks(range, minutes.map(|minute| (minute as f64, label(minute))).collect())
}
