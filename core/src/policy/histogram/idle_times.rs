//! Uses a function's idle times to predict the window in which its next call will arrive.

use std::collections::VecDeque;

use super::HistogramOptions;
use crate::Duration;

const MIN_SAMPLES: u64 = 3;
const MIN_VARIATION: f64 = 2.0;
/// How many of the latest idle times the forecast of long idle times is fitted to.
const SERIES_LENGTH: usize = 32;
const FORECAST_MARGIN: f64 = 0.15;

/// The period in which the next call is expected, measured from the end of the last call.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Window {
    pub(super) from: Duration,
    pub(super) until: Duration,
    /// Whether this is the default window, used while the idle times are too few or show no pattern.
    pub(super) is_fallback: bool,
}

pub(super) struct IdleTimes {
    options: HistogramOptions,
    /// The number of idle times of each length, with one bin per minute.
    bins: Vec<u64>,
    within_bounds: u64,
    sum_of_squares: f64,
    out_of_bounds: u64,
    series: VecDeque<Duration>,
}

impl IdleTimes {
    pub(super) fn new(options: HistogramOptions) -> Self {
        let bins = vec![0; options.range.ratio(Duration::MINUTE).ceil() as usize];
        Self { options, bins, within_bounds: 0, sum_of_squares: 0.0, out_of_bounds: 0, series: VecDeque::new() }
    }

    pub(super) fn record(&mut self, idle: Duration) {
        match self.bins.get_mut((idle.as_micros() / Duration::MINUTE.as_micros()) as usize) {
            Some(count) => {
                self.sum_of_squares += (2 * *count + 1) as f64;
                *count += 1;
                self.within_bounds += 1;
            }
            None => self.out_of_bounds += 1,
        }
        self.series.truncate(SERIES_LENGTH - 1);
        self.series.push_front(idle);
    }

    pub(super) fn window(&self) -> Window {
        let HistogramOptions { range, head, tail, margin } = self.options;
        let has_enough = self.within_bounds + self.out_of_bounds >= MIN_SAMPLES;
        if has_enough && self.out_of_bounds > self.within_bounds {
            let [from, until] = [-1.0, 1.0].map(|side| self.forecast() * (1.0 + side * FORECAST_MARGIN));
            return Window {
                from: Duration::from_secs_f64(from),
                until: Duration::from_secs_f64(until),
                is_fallback: false,
            };
        }
        if !has_enough || self.variation() < MIN_VARIATION {
            return Window { from: Duration::ZERO, until: range, is_fallback: true };
        }
        Window {
            from: Duration::MINUTE * self.bin_of(head) * u64::from(100 - margin) / 100,
            until: Duration::MINUTE * (self.bin_of(tail) + 1) * u64::from(100 + margin) / 100,
            is_fallback: false,
        }
    }

    /// The coefficient of variation of the bins' counts.
    fn variation(&self) -> f64 {
        (self.sum_of_squares * self.bins.len() as f64 / (self.within_bounds as f64).powi(2) - 1.0).max(0.0).sqrt()
    }

    fn bin_of(&self, percentile: u32) -> u64 {
        let rank = (self.within_bounds * u64::from(percentile)).div_ceil(100).max(1);
        let mut seen = 0;
        let before_rank = |count: &&u64| {
            seen += **count;
            seen < rank
        };
        self.bins.iter().take_while(before_rank).count() as u64
    }

    /// Forecasts the next idle time in seconds with ARIMA(1,0,0). A few dozen points are too few for a higher order.
    fn forecast(&self) -> f64 {
        let mean = self.series.iter().map(|idle| idle.as_secs_f64()).sum::<f64>() / self.series.len() as f64;
        let deviations = || self.series.iter().map(|idle| idle.as_secs_f64() - mean);
        let variance: f64 = deviations().map(|deviation| deviation * deviation).sum();
        let covariance: f64 = deviations().zip(deviations().skip(1)).map(|(later, earlier)| later * earlier).sum();
        mean + covariance / variance.max(1.0) * deviations().next().unwrap_or(0.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(minutes: impl IntoIterator<Item = f64>) -> IdleTimes {
        let mut idle_times = IdleTimes::new(HistogramOptions::of("histogram".parse().unwrap()));
        minutes.into_iter().for_each(|minutes| idle_times.record(Duration::from_secs_f64(minutes * 60.0)));
        idle_times
    }

    fn minutes(idle_times: &IdleTimes) -> [f64; 2] {
        let Window { from, until, .. } = idle_times.window();
        [from, until].map(|edge| edge.ratio(Duration::MINUTE))
    }

    #[test]
    fn idle_times_in_one_bin_give_its_edges_with_a_margin() {
        assert_eq!(minutes(&after([30.0, 30.5, 30.9])), [27.0, 34.1]);
        assert_eq!(minutes(&after([0.2, 0.5, 0.9])), [0.0, 1.1]);
    }

    #[test]
    fn the_histogram_is_trusted_up_to_48_equal_bins() {
        assert!((after([1.0]).variation() - 15.46).abs() < 0.01);
        assert_eq!(minutes(&after((0..48).map(f64::from))), [1.8, 52.8]);
        assert_eq!(minutes(&after((0..49).map(f64::from))), [0.0, 240.0]);
        assert_eq!(minutes(&after([30.0; 2])), [0.0, 240.0]);
    }

    #[test]
    fn idle_times_beyond_the_range_are_forecast() {
        assert_eq!(minutes(&after([300.0; 4])), [255.0, 345.0]);
        let [from, until] = minutes(&after([300.0, 900.0].repeat(10)));
        assert!((from..until).contains(&300.0), "{from} to {until}");
    }
}
