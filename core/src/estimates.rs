//! Running estimates of a function's arrival rate, call duration and start time.

use serde::{Deserialize, Serialize};

use crate::{Duration, Time};

/// The call duration and the start time are assumed until they have been measured. Assuming short calls and a
/// one-second start keeps a first burst from starting an instance for every call. If the calls turn out to be slow, the
/// estimate rises within moments.
const ASSUMED_DURATION: Duration = Duration::from_millis(100);
const ASSUMED_START_TIME: Duration = Duration::SECOND;
const RATE_WINDOW: Duration = Duration::from_secs(4);

/// What a pool has measured. A gateway stores it, so that a restart does not begin with guesses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Measurements {
    /// The mean duration of recent calls.
    pub duration: Option<Duration>,
    /// The mean duration of recent starts.
    pub start_time: Option<Duration>,
    /// The mean duration of recent resumes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resume_time: Option<Duration>,
    /// The most memory that a recent instance has held.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory_mb: Option<u32>,
    /// The memory that the latest parked instance held. It is `u32::MAX` if that could not be measured.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parked_mb: Option<u32>,
}

impl Measurements {
    /// The memory of a parked instance, if one has been parked and could be measured.
    pub fn known_parked_mb(self) -> Option<u32> {
        self.parked_mb.filter(|parked_mb| *parked_mb < u32::MAX)
    }

    /// Fills in what is missing from other measurements.
    pub fn or(self, other: Self) -> Self {
        Self {
            duration: self.duration.or(other.duration),
            start_time: self.start_time.or(other.start_time),
            resume_time: self.resume_time.or(other.resume_time),
            memory_mb: self.memory_mb.or(other.memory_mb),
            parked_mb: self.parked_mb.or(other.parked_mb),
        }
    }
}

/// The memory of an instance just before and after it was parked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Footprint {
    /// What it held before.
    pub running_mb: u32,
    /// What it holds now.
    pub parked_mb: u32,
}

#[derive(Default)]
pub(crate) struct Estimates {
    pub(crate) measured: Measurements,
    window_start: Time,
    in_window: u32,
    in_previous_window: u32,
    /// The mean number of calls per window, over about a minute before the current and the previous window.
    baseline_per_window: f64,
    pub(crate) running: u32,
    dispatch_times_sum: u128,
}

impl Estimates {
    #[inline]
    pub(crate) fn arrived(&mut self, now: Time) {
        if now >= self.window_start + RATE_WINDOW {
            self.fold_old_windows(now);
            (self.window_start, self.in_previous_window, self.in_window) = self.windows_at(now);
        }
        self.in_window = self.in_window.saturating_add(1);
    }

    pub(crate) fn assume_arrival_rate(&mut self, now: Time, calls_per_second: f64) {
        self.baseline_per_window = calls_per_second * RATE_WINDOW.as_secs_f64();
        self.window_start = now.floor(RATE_WINDOW);
        (self.in_previous_window, self.in_window) = (self.baseline_per_window.round() as u32, 0);
    }

    fn fold_old_windows(&mut self, now: Time) {
        const DECAY: f64 = 15.0 / 16.0;
        let elapsed_windows = (now - self.window_start).ratio(RATE_WINDOW) as u32;
        for calls in [self.in_previous_window, self.in_window].into_iter().take(elapsed_windows as usize) {
            self.baseline_per_window = self.baseline_per_window * DECAY + f64::from(calls) * (1.0 - DECAY);
        }
        self.baseline_per_window *= DECAY.powi(elapsed_windows.saturating_sub(2).min(1000) as i32);
    }

    /// Whether calls are coming faster than chance can explain.
    pub(crate) fn is_surging(&self, now: Time) -> bool {
        let calls = self.arrival_rate(now, 0.0) * RATE_WINDOW.as_secs_f64();
        calls > self.baseline_per_window + 5.0 * self.baseline_per_window.sqrt() + 2.0
    }

    #[inline]
    pub(crate) fn dispatched(&mut self, at: Time) {
        self.running += 1;
        self.dispatch_times_sum += u128::from(at.as_micros());
    }

    #[inline]
    pub(crate) fn released(&mut self, dispatched: Time) {
        self.running -= 1;
        self.dispatch_times_sum -= u128::from(dispatched.as_micros());
    }

    #[inline]
    pub(crate) fn call_took(&mut self, duration: Duration) {
        self.measured.duration = Some(moving_average(self.measured.duration, duration, 16));
    }

    pub(crate) fn start_took(&mut self, start_time: Duration) {
        self.measured.start_time = Some(moving_average(self.measured.start_time, start_time, 4));
    }

    pub(crate) fn resume_took(&mut self, resume_time: Duration) {
        self.measured.resume_time = Some(moving_average(self.measured.resume_time, resume_time, 4));
    }

    /// The calls per second over a sliding window, minus `deviations` standard deviations of Poisson noise.
    pub(crate) fn arrival_rate(&self, now: Time, deviations: f64) -> f64 {
        let (start, previous, current) = self.windows_at(now);
        let overlap = 1.0 - (now - start).ratio(RATE_WINDOW);
        let calls = f64::from(previous) * overlap + f64::from(current);
        (calls - deviations * calls.sqrt()).max(0.0) / RATE_WINDOW.as_secs_f64()
    }

    /// The mean duration of the calls that have ended.
    #[inline]
    pub(crate) fn mean_duration(&self) -> Duration {
        self.measured.duration.unwrap_or(ASSUMED_DURATION)
    }

    /// The mean duration of finished calls, or the mean age of the running calls if that is longer.
    pub(crate) fn duration(&self, now: Time) -> Duration {
        let mean_dispatch = self.dispatch_times_sum.checked_div(self.running.into());
        let age = mean_dispatch.map_or(Duration::ZERO, |at| now - Time::from_micros(at as u64));
        self.mean_duration().max(age)
    }

    #[inline]
    pub(crate) fn start_time(&self) -> Duration {
        self.measured.start_time.unwrap_or(ASSUMED_START_TIME).max(Duration::from_millis(1))
    }

    fn windows_at(&self, now: Time) -> (Time, u32, u32) {
        let start = now.floor(RATE_WINDOW);
        match start - self.window_start {
            Duration::ZERO => (start, self.in_previous_window, self.in_window),
            RATE_WINDOW => (start, self.in_window, 0),
            _ => (start, 0, 0),
        }
    }
}

/// Updates an exponential moving average that covers about `samples` samples.
#[inline]
fn moving_average(mean: Option<Duration>, sample: Duration, samples: u64) -> Duration {
    mean.map_or(sample, |mean| (mean * (samples - 1) + sample) / samples)
}
