//! Puts a function's weeks into words, such as "usually used from 08:40 on weekdays".

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;

use jiff::civil::Date;

use super::{Activity, Clock, MINUTES_PER_DAY, Totals};

const WEEKDAYS: [&str; 7] = ["Mondays", "Tuesdays", "Wednesdays", "Thursdays", "Fridays", "Saturdays", "Sundays"];
/// Calls after this many quiet minutes begin a day's use, so that work past midnight does not count as the next day's.
const NIGHT_MINUTES: i64 = 4 * 60;
/// A start time is only reported if half of the days began within this many minutes of it.
const MAX_SPREAD_MINUTES: i64 = 60;
/// A visit is a stray if it is shorter than the first number of minutes, and the second number passes on each side.
const STRAY_MINUTES: (i64, i64) = (5, 30);

/// The days of the week on which a function is usually used, and when that use begins.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Habit {
    /// The weekdays, starting with Monday.
    days: [bool; 7],
    /// The median time at which the day's use begins, in minutes after local midnight.
    begins: Option<i64>,
}

impl Habit {
    /// Finds the habit in a record of one-minute slots. A weekday counts once it has been used twice, and on more than
    /// half of the days that were watched.
    pub(crate) fn of(activity: &Activity, clock: &Clock) -> Option<Self> {
        let span = activity.all();
        let weekday = |date: Date| date.weekday().to_monday_zero_offset() as usize;
        let runs = without_strays(span.runs().collect());
        // Each day maps to the start of its use, with the length of the quiet time before it.
        let mut used: BTreeMap<Date, Option<(i64, i64)>> = BTreeMap::new();
        for (index, run) in runs.iter().enumerate() {
            let quiet = runs.get(index + 1).map_or(NIGHT_MINUTES, |earlier| run.start - earlier.end);
            let time = clock.local_time(run.start);
            let start = (quiet, i64::from(time.hour()) * 60 + i64::from(time.minute()));
            let day = used.entry(time.date()).or_default();
            *day = Some(start).filter(|_| quiet >= NIGHT_MINUTES).max(*day);
            for slot in run.clone().step_by(MINUTES_PER_DAY as usize / 2) {
                used.entry(clock.local_time(slot).date()).or_default();
            }
        }

        let (mut watched, mut times_used) = ([0; 7], [0; 7]);
        used.keys().for_each(|date| times_used[weekday(*date)] += 1);
        for slot in (span.since..span.until).step_by(MINUTES_PER_DAY as usize).filter(|slot| !span.is_gap(*slot)) {
            watched[weekday(clock.local_time(slot).date())] += 1;
        }
        let days: [bool; 7] = std::array::from_fn(|day| times_used[day] >= 2 && times_used[day] * 2 > watched[day]);

        let usual_days = Vec::from_iter(used.iter().filter(|(date, _)| days[weekday(**date)]));
        let mut starts = Vec::from_iter(usual_days.iter().filter_map(|(_, start)| Some((**start)?.1)));
        starts.sort_unstable();
        let is_typical = |median: &i64| {
            starts.iter().filter(|start| (*start - median).abs() <= MAX_SPREAD_MINUTES).count() * 2 > usual_days.len()
        };
        let begins = starts.get(starts.len() / 2).copied().filter(is_typical);
        days.contains(&true).then_some(Self { days, begins })
    }
}

/// Drops the odd call at night or at the weekend, unless such calls are a tenth of the use or more, as a timer's are.
fn without_strays(runs: Vec<Range<i64>>) -> Vec<Range<i64>> {
    let (longest, apart) = STRAY_MINUTES;
    let minutes = |runs: &[Range<i64>]| runs.iter().map(|run| run.end - run.start).sum::<i64>();
    let visits = runs.chunk_by(|later, earlier| later.start - earlier.end < apart);
    let kept = Vec::from_iter(visits.filter(|visit| minutes(visit) >= longest).flatten().cloned());
    if minutes(&kept) * 10 > minutes(&runs) * 9 { kept } else { runs }
}

impl fmt::Display for Habit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("usually used ")?;
        if let Some(minutes) = self.begins {
            write!(f, "from {:02}:{:02} ", minutes / 60, minutes % 60)?;
        }
        let names = Vec::from_iter(WEEKDAYS.into_iter().zip(self.days).filter(|day| day.1).map(|day| day.0));
        match (self.days, names.split_last()) {
            ([true, true, true, true, true, true, true], _) => f.write_str("every day"),
            ([true, true, true, true, true, false, false], _) => f.write_str("on weekdays"),
            ([false, false, false, false, false, true, true], _) => f.write_str("at weekends"),
            (_, Some((last, others @ [_, ..]))) => write!(f, "on {} and {last}", others.join(", ")),
            _ => write!(f, "on {}", names.concat()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Level;

    /// The habit after `days` days that include a change of the clocks. `is_active` gets the weekday from 0 for Monday,
    /// the local minute of the day, and the day of the month.
    fn habit(days: i64, is_active: impl Fn(i8, i64, i64) -> bool) -> Option<String> {
        let first_minute = "2026-10-11T22:00Z".parse::<jiff::Timestamp>().unwrap().as_second() / 60;
        let clock = Clock { first_minute, time_zone: "Europe/Berlin".parse().unwrap() };
        let mut activity = Activity::starting_at(0);
        for slot in 0..days * MINUTES_PER_DAY {
            let time = clock.local_time(slot);
            let minute = i64::from(time.hour()) * 60 + i64::from(time.minute());
            let is_active = is_active(time.weekday().to_monday_zero_offset(), minute, time.day().into());
            activity.push(slot, Level::of(is_active.into()));
        }
        Habit::of(&activity, &clock).map(|habit| habit.to_string())
    }

    #[test]
    fn a_habit_names_the_days_and_the_usual_start_in_local_time() {
        let office = |day: i8, minute: i64, date: i64| day < 5 && (515 + date % 3 * 5..1020).contains(&minute);
        assert_eq!(habit(28, office).unwrap(), "usually used from 08:40 on weekdays");
        assert_eq!(habit(6, office), None);
        let with_strays = habit(28, |day, minute, date| office(day, minute, date) || minute == 330 + date);
        assert_eq!(with_strays.unwrap(), "usually used from 08:40 on weekdays");
        let twice = habit(28, |day, minute, _| [1, 4].contains(&day) && minute == 180);
        assert_eq!(twice.unwrap(), "usually used from 03:00 on Tuesdays and Fridays");
        let late_shift = habit(28, |_, minute, _| !(120..1320).contains(&minute));
        assert_eq!(late_shift.unwrap(), "usually used from 22:00 every day");
    }

    #[test]
    fn a_function_with_no_usual_start_is_given_none() {
        assert_eq!(habit(28, |_, _, _| true).unwrap(), "usually used every day");
        assert_eq!(habit(28, |_, minute, date| minute == date * 431 % 1440).unwrap(), "usually used every day");
    }
}
