//! Rows that give a count of calls for an interval, such as an hour.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::Hasher;
use std::ops::RangeInclusive;

use anyhow::{Context, Result};
use preheat_core::Duration;
use rand::SeedableRng;
use rand_pcg::Pcg64Mcg;

use crate::collector::{Collector, MINUTE};
use crate::hasher;

const DAY: i64 = 1440;
/// The common intervals in minutes, longest first.
const COMMON_INTERVALS: [i64; 12] = [7 * DAY, DAY, 720, 360, 180, 120, 60, 30, 15, 10, 5, 2];

pub(super) struct Row {
    /// The row's time in microseconds, on the log's clock.
    pub(super) stamped: i64,
    /// Whether the row's time is the end of its interval.
    pub(super) is_end: bool,
    /// The length of the row's interval, if the row has both a start and an end.
    pub(super) length: Option<Duration>,
    pub(super) calls: u64,
    /// The mean duration of the row's calls.
    pub(super) duration: Option<Duration>,
}

/// The rows of each app and function. They are held until all have been read, because only then is their interval
/// known.
#[derive(Default)]
pub(super) struct Counts(BTreeMap<(String, String), Vec<Row>>);

impl Counts {
    pub(super) fn add(&mut self, app: &str, name: &str, row: Row) {
        self.0.entry((app.to_owned(), name.to_owned())).or_default().push(row);
    }

    pub(super) fn retain(&mut self, times: &RangeInclusive<i64>) {
        self.0.values_mut().for_each(|rows| rows.retain(|row| times.contains(&row.stamped)));
    }

    /// Spreads each row's calls over its interval. Returns the interval that was assumed for rows without a length.
    pub(super) fn spread(self, given: Option<Duration>, collector: &mut Collector) -> Result<Option<Duration>> {
        let without_length = self.0.values().flatten().filter(|row| row.length.is_none());
        let times = BTreeSet::from_iter(without_length.map(|row| nearest_minute(row.stamped)));
        let interval = match given.map(whole_minutes) {
            _ if times.is_empty() => None,
            Some(given) => Some(given),
            None => Some(interval_of(&times).context(
                "all rows of counts have the same time, so their interval is unknown: pass --count-interval",
            )?),
        };
        for ((app, name), rows) in self.0 {
            let function = collector.function(&app, &name);
            let (mut work, mut timed_calls) = (Duration::ZERO, 0);
            for Row { stamped, is_end, length, calls, duration } in rows {
                let minutes = length.map(whole_minutes).or(interval).unwrap_or(1);
                let first = match (is_end, minutes) {
                    (false, 1) => stamped.div_euclid(MINUTE),
                    (false, _) => nearest_minute(stamped),
                    (true, _) => nearest_minute(stamped) - minutes,
                };
                // If they were evenly spaced, the few calls of a quiet hour would look like a timer and be too easy to
                // forecast.
                let mut seed = hasher(&name);
                seed.write(&first.to_le_bytes());
                let (each, left) = (calls / minutes.unsigned_abs(), calls % minutes.unsigned_abs());
                let extra_minutes = rand::seq::index::sample(
                    &mut Pcg64Mcg::seed_from_u64(seed.finish()),
                    minutes as usize,
                    left as usize,
                );
                let even = (0..if each > 0 { minutes } else { 0 }).map(|minute| (minute, each));
                for (minute, calls) in even.chain(extra_minutes.into_iter().map(|minute| (minute as i64, 1))) {
                    function.count((first + minute) * MINUTE, (first + minute + 1) * MINUTE, calls as f64);
                }
                if let Some(duration) = duration {
                    (work, timed_calls) = (work + duration * calls, timed_calls + calls);
                }
            }
            function.known.set_mean_duration((timed_calls > 0).then(|| work / timed_calls));
        }
        Ok(interval.map(|minutes| Duration::MINUTE * minutes.unsigned_abs()))
    }
}

fn nearest_minute(micros: i64) -> i64 {
    (micros + MINUTE / 2).div_euclid(MINUTE)
}

fn whole_minutes(duration: Duration) -> i64 {
    (duration.ratio(Duration::MINUTE).round() as i64).max(1)
}

/// Finds the longest interval, in minutes, that divides nine in ten of the distances between these times. Rows without
/// calls are often left out, and a few rows may be off the grid.
fn interval_of(times: &BTreeSet<i64>) -> Option<i64> {
    let mut distances = Vec::from_iter(times.iter().zip(times.iter().skip(1)).map(|(before, after)| after - before));
    distances.sort_unstable();
    let median = *distances.get(distances.len().checked_sub(1)? / 2)?;
    let fits = |interval: &i64| {
        let slack = slack(*interval);
        let is_multiple =
            |distance: &&i64| **distance + slack >= *interval && (**distance + slack) % interval <= 2 * slack;
        distances.iter().filter(is_multiple).count() * 10 >= distances.len() * 9
    };
    let mut common = COMMON_INTERVALS.into_iter().filter(|interval| *interval <= median + slack(*interval));
    let common = common.find(fits).unwrap_or(1);
    Some(if median > common + slack(common) && fits(&median) { median } else { common })
}

/// The minutes by which a distance may be off. Months differ in length, and so do days on which the clocks change.
/// A job that writes the rows may also run a little late.
fn slack(interval: i64) -> i64 {
    match interval {
        _ if interval >= 28 * DAY => 3 * DAY + 60,
        _ if interval >= DAY - 60 => 60,
        30.. => 1,
        _ => 0,
    }
}
