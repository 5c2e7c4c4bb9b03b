//! A trace in memory: calls per function and minute.

mod azure;
mod collector;
mod database;
mod fetch;
mod files;
mod formats;
mod log;
mod number;
mod pick;
pub mod prometheus;
mod scraped;
mod source;
mod table;
pub mod tasks;
mod text;

use std::hash::Hasher;
use std::ops::Range;
use std::sync::Arc;

use jiff::Timestamp;
use jiff::civil::DateTime;
use preheat_core::{Duration, Time, TimeZone};

pub use self::fetch::FetchArgs;
pub use self::source::TraceOptions;

const MAX_CALLS_PER_MINUTE: u32 = 10_000_000;
const MINUTES_PER_DAY: u32 = 1440;
/// No call is taken to be shorter than this.
pub const MIN_CALL: Duration = Duration::from_millis(1);

/// The calls of a set of functions over a range of whole minutes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Trace {
    /// The functions, sorted by name so that the order of rows and files changes no result.
    pub functions: Vec<Function>,
    /// The length of the trace in minutes.
    pub minutes: u32,
    /// The minute at which the trace begins, counted from 1970 if the source has dates.
    pub first_minute: i64,
    /// The time zone of the people who made the calls.
    pub time_zone: TimeZone,
    /// The minutes that were not watched, in order. They have no calls, but do not mean zero demand.
    pub gaps: Vec<Range<u32>>,
}

/// One function's calls.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Function {
    /// The function's `HashFunction`, or its name in a log.
    pub name: Arc<str>,
    /// Pairs of a minute from the trace's start and its calls, in order of time. Idle minutes are left out.
    pub calls: Vec<(u32, u32)>,
    /// Pairs of a minute and the durations from that minute on, in order of time. The first pair also covers earlier
    /// minutes.
    pub durations: Vec<(u32, Durations)>,
    /// The function's memory, if the trace gives it.
    pub memory_mb: Option<f64>,
    /// Single calls in order of time. A minute has either all of its calls here, or none.
    pub logged: Vec<LoggedCall>,
    /// The start time that a gateway measured.
    pub start_time: Option<Duration>,
    /// The concurrency limit that the function was configured with.
    pub concurrency: Option<u32>,
    /// The memory by which a gateway priced the function's instances.
    pub configured_memory_mb: Option<u32>,
    /// The minutes in which only this function's calls could not be counted, in order.
    pub gaps: Vec<Range<u32>>,
}

/// A call whose own time is known.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LoggedCall {
    /// The arrival time, counted from the trace's start.
    pub arrived: Time,
    /// The call's duration, if the log has it.
    pub duration: Option<Duration>,
}

/// How long a function's calls take.
#[derive(Clone, Debug, PartialEq)]
pub struct Durations {
    /// The mean duration.
    pub average: Duration,
    /// Pairs of a share of calls and the duration that they stay within, in rising order. The list may be empty.
    pub percentiles: Vec<(f64, Duration)>,
}

impl Trace {
    /// The time at which the last minute ends.
    pub fn end(&self) -> Time {
        minute_start(self.minutes)
    }

    /// Whether the trace's times are dates. Otherwise they count from the start of a first day.
    pub fn has_dates(&self) -> bool {
        const YEAR_2000: i64 = 946_684_800;
        self.first_minute * 60 >= YEAR_2000
    }

    fn local_time(&self, time: Time) -> DateTime {
        let second = self.first_minute * 60 + time.index(Duration::SECOND).cast_signed();
        self.time_zone.to_datetime(Timestamp::from_second(second).unwrap_or_default())
    }

    /// The local time of a minute, in minutes from the start of a Monday long ago.
    pub fn local_minute(&self, minute: u32) -> i64 {
        const MONDAY: DateTime = DateTime::constant(1969, 12, 29, 0, 0, 0, 0);
        self.local_time(minute_start(minute)).duration_since(MONDAY).as_mins()
    }

    /// Describes a minute as "Mon 7 Nov" if it begins a day, and otherwise as "Mon 14:00".
    pub fn describe_minute(&self, minute: u32) -> String {
        let time = self.local_time(minute_start(minute));
        time.strftime(if time == time.start_of_day() { "%a %-d %b" } else { "%a %H:%M" }).to_string()
    }

    /// Describes a period as "12 October to 1 November", or as "day 9 to day 14" if the trace has no dates.
    pub fn describe_period(&self, from: Time, until: Time) -> String {
        let is_short = until - from < Duration::DAY * 3;
        // A period of whole days is named by its last day, and not by the midnight that ends it.
        let [from, until] = [from, if is_short { until } else { until - Duration::SECOND }].map(|time| {
            let local = self.local_time(time);
            let day = if self.has_dates() {
                local.strftime("%-d %B").to_string()
            } else {
                format!("day {}", (self.first_minute + time.index(Duration::MINUTE).cast_signed()).div_euclid(1440) + 1)
            };
            if is_short { format!("{day} {}", local.strftime("%H:%M")) } else { day }
        });
        format!("{from} to {until}")
    }

    /// Returns only the minutes in `from..until`, with `from` as the new start.
    pub fn cut(&self, from: u32, until: u32) -> Self {
        let until = until.min(self.minutes);
        let [begins, ends] = [from, until].map(minute_start);
        let cut_gaps = |gaps: &[Range<u32>]| {
            let gaps = gaps.iter().map(|gap| gap.start.saturating_sub(from)..gap.end.min(until).saturating_sub(from));
            gaps.filter(|gap| !gap.is_empty()).collect()
        };
        let cut = |function: &Function| Function {
            name: function.name.clone(),
            calls: (function.calls.iter().filter(|(minute, _)| (from..until).contains(minute)))
                .map(|&(minute, calls)| (minute - from, calls))
                .collect(),
            durations: (function.durations.iter())
                .map(|(minute, durations)| (minute.saturating_sub(from), durations.clone()))
                .collect(),
            logged: (function.logged.iter().filter(|call| (begins..ends).contains(&call.arrived)))
                .map(|call| LoggedCall { arrived: call.arrived - (begins - Time::ZERO), ..*call })
                .collect(),
            gaps: cut_gaps(&function.gaps),
            ..*function
        };
        Self {
            functions: self.functions.iter().map(cut).collect(),
            minutes: until.saturating_sub(from),
            first_minute: self.first_minute + i64::from(from),
            time_zone: self.time_zone.clone(),
            gaps: cut_gaps(&self.gaps),
        }
    }

    /// Whether this minute was not watched.
    pub fn is_gap(&self, minute: u32) -> bool {
        is_within(&self.gaps, minute)
    }
}

fn is_within(gaps: &[Range<u32>], minute: u32) -> bool {
    gaps.get(gaps.partition_point(|gap| gap.end <= minute)).is_some_and(|gap| gap.contains(&minute))
}

/// When a minute of a trace begins.
pub fn minute_start(minute: u32) -> Time {
    Time::ZERO + Duration::MINUTE * minute.into()
}

/// Prefixes a function's name with its app if several apps use that name.
fn full_name(app: &str, name: &str, apps: usize) -> String {
    if apps > 1 { format!("{app}/{name}") } else { name.to_owned() }
}

impl Function {
    /// Whether this minute is a gap for this function alone.
    pub fn is_gap(&self, minute: u32) -> bool {
        is_within(&self.gaps, minute)
    }

    fn set_mean_duration(&mut self, duration: Option<Duration>) {
        if let Some(duration) = duration {
            self.durations = vec![(0, Durations { average: duration.max(MIN_CALL), percentiles: Vec::new() })];
        }
    }

    /// The calls of a minute whose own times are known.
    pub fn logged_in(&self, minute: u32) -> &[LoggedCall] {
        let first_of = |minute: u32| self.logged.partition_point(|call| call.arrived < minute_start(minute));
        &self.logged[first_of(minute)..first_of(minute + 1)]
    }

    /// How long calls took in a minute, if the trace says.
    pub fn durations_at(&self, minute: u32) -> Option<&Durations> {
        let begun = self.durations.partition_point(|(from, _)| *from <= minute);
        self.durations.get(begun.saturating_sub(1)).map(|(_, durations)| durations)
    }
}

/// Returns a hasher seeded with a function's name. Its hashes are the same on every machine and in every release.
pub fn hasher(name: &str) -> fnv::FnvHasher {
    let mut hasher = fnv::FnvHasher::default();
    hasher.write(name.as_bytes());
    hasher
}

#[test]
fn a_period_is_described_by_dates_if_the_trace_has_them_and_otherwise_by_days() {
    let at = |hours: u64| Time::ZERO + Duration::from_secs(hours * 3600);
    let dated = Trace { first_minute: 1_728_691_200 / 60, ..Trace::default() };
    assert_eq!(dated.describe_period(at(0), at(21 * 24)), "12 October to 1 November");
    assert_eq!(dated.describe_period(at(2), at(30)), "12 October 02:00 to 13 October 06:00");
    assert_eq!(Trace::default().describe_period(at(8 * 24), at(12 * 24)), "day 9 to day 12");
}
