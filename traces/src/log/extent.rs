//! The time that a log covers, and the stray rows that lie far outside it.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use preheat_core::plural;

use crate::collector::{MAX_TRACE_DAYS, MINUTE};

const HOUR: i64 = 60 * MINUTE;
const DAY: i64 = 24 * HOUR;
/// At each end of a log, at most one in this many rows can be a stray.
const ROWS_PER_STRAY: u64 = 20;
/// A silence up to this long may be a weekend, a holiday, or the wait for a monthly job.
const MAX_NORMAL_SILENCE: i64 = 45 * DAY;
const MAX_NAMED_STRAYS: usize = 5;

/// Times are microseconds on the log's clock.
#[derive(Default)]
pub(super) struct Extent {
    hours: BTreeMap<i64, Hour>,
}

struct Hour {
    rows: u64,
    earliest: i64,
    latest: i64,
    /// The file and line of the first row that was read.
    place: String,
}

impl Extent {
    /// Records a row's time. The error says what was expected if the time is too far from the other rows.
    pub(super) fn add(&mut self, at: i64, place: impl FnOnce() -> String) -> Result<(), String> {
        let ends = [self.hours.first_key_value(), self.hours.last_key_value()];
        if let Some((_, far)) =
            ends.into_iter().flatten().find(|(_, hour)| (at - hour.earliest).abs() >= MAX_TRACE_DAYS * DAY)
        {
            return Err(format!("expected a time within {MAX_TRACE_DAYS} days of the time at {}", far.place));
        }
        let new = || Hour { rows: 0, earliest: at, latest: at, place: place() };
        let hour = self.hours.entry(at.div_euclid(HOUR)).or_insert_with(new);
        (hour.rows, hour.earliest, hour.latest) = (hour.rows + 1, hour.earliest.min(at), hour.latest.max(at));
        Ok(())
    }

    /// The times from the earliest row to the latest.
    pub(super) fn times(&self) -> Option<RangeInclusive<i64>> {
        Some(self.hours.first_key_value()?.1.earliest..=self.hours.last_key_value()?.1.latest)
    }

    /// Returns a note for the user if a silence of over a day makes up most of `times`. The note names the rows around
    /// the silence.
    pub(super) fn long_silence(&self, times: &RangeInclusive<i64>) -> Option<String> {
        let hours = Vec::from_iter(self.hours.values().filter(|hour| times.contains(&hour.earliest)));
        let silences = hours.windows(2).map(|pair| (pair[1].earliest - pair[0].latest, &pair[0].place, &pair[1].place));
        let (length, before, after) = silences.max()?;
        (length > DAY && length * 2 > times.end() - times.start()).then(|| {
            let days = plural((length + DAY / 2) / DAY, "day");
            format!("Most of the log is a silence of {days} between {before} and {after}, which is replayed")
        })
    }

    /// If there are stray rows, returns the time range of the other rows and a note that names the strays.
    ///
    /// The range grows outward from the middle rows. It stops at a silence that is longer than both
    /// `MAX_NORMAL_SILENCE` and the range so far. Keeping a stray row would add that silence to every policy's cost.
    pub(super) fn strays(&self) -> Option<(RangeInclusive<i64>, String)> {
        let hours = Vec::from_iter(self.hours.values());
        let rows: u64 = hours.iter().map(|hour| hour.rows).sum();
        let outer_rows = (rows / ROWS_PER_STRAY).max(1);
        let holding = |row: u64| {
            let mut seen = 0;
            hours.iter().position(|hour| {
                seen += hour.rows;
                seen > row
            })
        };
        let (mut first, mut last) =
            (holding(outer_rows)?, holding(rows.checked_sub(outer_rows + 1).filter(|_| rows > 2)?)?);
        loop {
            let longest = MAX_NORMAL_SILENCE.max(hours[last].latest - hours[first].earliest);
            if first > 0 && hours[first].earliest - hours[first - 1].latest <= longest {
                first -= 1;
            } else if hours.get(last + 1).is_some_and(|next| next.earliest - hours[last].latest <= longest) {
                last += 1;
            } else {
                break;
            }
        }
        let kept = hours[first].earliest..=hours[last].latest;
        let strays = Vec::from_iter(hours[..first].iter().chain(&hours[last + 1..]));
        let named = strays.iter().take(MAX_NAMED_STRAYS).map(|hour| {
            let (distance, side) = if hour.latest < *kept.start() {
                (kept.start() - hour.latest, "before")
            } else {
                (hour.earliest - kept.end(), "after")
            };
            format!("{}, {} days {side} the rest", hour.place, (distance + DAY / 2) / DAY)
        });
        let (named, count) = (Vec::from_iter(named).join("; "), strays.iter().map(|hour| hour.rows).sum::<u64>());
        let sentence = if count == 1 {
            format!("A stray row is left out: {named}")
        } else {
            format!("{count} stray rows are left out, among them {named}")
        };
        (count > 0).then_some((kept, sentence))
    }
}
