//! Draws the axes of the report's charts as SVG.

use maud::{Markup, html};

const WIDTH: f64 = 960.0;
/// The left, right, top and bottom margins.
const MARGINS: [f64; 4] = [64.0, 24.0, 24.0, 26.0];

pub(crate) struct Axis {
    range: (f64, f64),
    is_logarithmic: bool,
    ticks: Vec<(f64, String)>,
}

impl Axis {
    pub(crate) fn with_ticks(range: (f64, f64), ticks: Vec<(f64, String)>) -> Self {
        Self { range, is_logarithmic: false, ticks }
    }

    /// Creates a linear axis from zero to a round number that is at least `highest`.
    pub(crate) fn from_zero(highest: f64) -> Self {
        let step = round_step(if highest > 0.0 { highest / 4.0 } else { 1.0 });
        let steps = (highest / step).ceil().max(1.0);
        let ticks = (0..=steps as u32).map(|tick| f64::from(tick) * step).map(|value| (value, short(value)));
        Self::with_ticks((0.0, steps * step), ticks.collect())
    }

    /// Creates a logarithmic axis with some room around `lowest` and `highest`, which must be above zero.
    pub(crate) fn logarithmic(lowest: f64, highest: f64, label: fn(f64) -> String) -> Self {
        let room = (highest / lowest).powf(0.05).max(1.02);
        let range = (lowest / room, highest * room);
        let ticks: Vec<f64> = if range.1 / range.0 < 8.0 {
            let step = round_step((range.1 - range.0) / 7.0);
            (0..=8).map(|tick| ((range.0 / step).ceil() + f64::from(tick)) * step).collect()
        } else {
            let multiples: &[f64] = if range.1 / range.0 < 2000.0 { &[1.0, 2.0, 5.0] } else { &[1.0] };
            (-12..13).flat_map(|power| multiples.iter().map(move |multiple| multiple * 10_f64.powi(power))).collect()
        };
        let ticks = ticks.into_iter().filter(|tick| (range.0..=range.1).contains(tick));
        Self { range, is_logarithmic: true, ticks: ticks.map(|tick| (tick, label(tick))).collect() }
    }

    fn share(&self, value: f64) -> f64 {
        let scaled = |value: f64| if self.is_logarithmic { value.ln() } else { value };
        ((scaled(value) - scaled(self.range.0)) / (scaled(self.range.1) - scaled(self.range.0))).clamp(0.0, 1.0)
    }
}

/// Rounds up to 1, 2 or 5 times a power of ten.
fn round_step(lowest: f64) -> f64 {
    let power = 10_f64.powf(lowest.log10().floor());
    [1.0, 2.0, 5.0].into_iter().map(|multiple| multiple * power).find(|step| *step >= lowest).unwrap_or(10.0 * power)
}

/// Formats a number compactly, such as "1.5k" for 1500.
pub(crate) fn short(value: f64) -> String {
    let (size, suffix) =
        [(1e9, "G"), (1e6, "M"), (1e3, "k")].into_iter().find(|unit| value >= unit.0).unwrap_or((1.0, ""));
    format!("{}{suffix}", format!("{:.9}", value / size).trim_end_matches('0').trim_end_matches('.'))
}

pub(crate) struct Chart {
    pub(crate) height: f64,
    pub(crate) x: Axis,
    pub(crate) y: Axis,
}

impl Chart {
    /// Converts a data point to SVG coordinates, rounded to a tenth.
    pub(crate) fn place(&self, (x, y): (f64, f64)) -> (f64, f64) {
        let [left, right, top, bottom] = MARGINS;
        let across = left + self.x.share(x) * (WIDTH - left - right);
        let down = self.height - bottom - self.y.share(y) * (self.height - top - bottom);
        ((across * 10.0).round() / 10.0, (down * 10.0).round() / 10.0)
    }

    /// Formats data points for the `points` attribute of a `polyline` or a `polygon`.
    pub(crate) fn points(&self, values: impl Iterator<Item = (f64, f64)>) -> String {
        values.map(|value| self.place(value)).map(|(across, down)| format!("{across},{down} ")).collect()
    }

    /// Draws the grid and its labels, with `marks` on top.
    pub(crate) fn draw(&self, title: &str, marks: Markup) -> Markup {
        let (left, bottom) = self.place((self.x.range.0, self.y.range.0));
        let (right, top) = self.place((self.x.range.1, self.y.range.1));
        html! {
            svg viewBox={ "0 0 " (WIDTH) " " (self.height) } role="img" aria-label=(title) {
                text.title x=(left) y="13" { (title) }
                @for (value, label) in &self.y.ticks {
                    @let down = self.place((self.x.range.0, *value)).1;
                    line.grid x1=(left) x2=(right) y1=(down) y2=(down) {}
                    text x=(left - 8.0) y=(down) dy="4" text-anchor="end" { (label) }
                }
                @for (value, label) in &self.x.ticks {
                    @let across = self.place((*value, self.y.range.0)).0;
                    line.grid x1=(across) x2=(across) y1=(top) y2=(bottom) {}
                    text x=(across) y=(bottom + 18.0) text-anchor="middle" { (label) }
                }
                (marks)
            }
        }
    }
}

pub(crate) fn legend<'a>(entries: impl IntoIterator<Item = (&'a str, &'a str)>) -> Markup {
    html! { p.legend { @for (class, name) in entries { span { i class=(class) {} (name) } " " } } }
}
