//! Builds a trace from timestamped calls and counts, which may come in any order.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Range, RangeInclusive};

use anyhow::{Context, Result, ensure};
use preheat_core::{Duration, Time};

use super::{Function, LoggedCall, MAX_CALLS_PER_MINUTE, MIN_CALL, Trace, full_name};

pub(super) const MINUTE: i64 = 60_000_000;
pub(super) const MAX_TRACE_DAYS: i64 = 400;

/// Times are microseconds on the source's own clock, and minutes are counted from its zero.
#[derive(Default)]
pub(super) struct Collector {
    /// The functions by name, and then by app.
    functions: BTreeMap<String, BTreeMap<String, Collected>>,
    /// The minutes that the source reports as watched. A log reports none, and is assumed to have no gaps.
    watched: BTreeSet<i64>,
}

#[derive(Default)]
pub(super) struct Collected {
    calls: Vec<(i64, Option<Duration>)>,
    /// Counts of calls by minute. A count replaces the minute's single calls if it is larger.
    counts: BTreeMap<i64, f64>,
    /// The ranges of minutes in which calls could not be counted. A minute that still has calls is not a gap.
    missed: Vec<Range<i64>>,
    /// The function's other properties, such as its memory and start time.
    pub(super) known: Function,
}

impl Collected {
    /// Spreads calls evenly over the minutes from `from` to `until`.
    pub(super) fn count(&mut self, from: i64, until: i64, calls: f64) {
        for minute in minutes_of(from, until).filter(|_| calls > 0.0) {
            let overlap = until.min((minute + 1) * MINUTE) - from.max(minute * MINUTE);
            *self.counts.entry(minute).or_default() += calls * overlap as f64 / (until - from) as f64;
        }
    }

    /// Records that the function's calls from `from` to `until` are unknown.
    pub(super) fn miss(&mut self, from: i64, until: i64) {
        self.missed.push(from.div_euclid(MINUTE)..(until - 1).div_euclid(MINUTE) + 1);
    }

    fn minutes(&self) -> impl Iterator<Item = i64> {
        self.calls.iter().map(|call| call.0.div_euclid(MINUTE)).chain(self.counts.keys().copied())
    }

    fn into_function(mut self, name: String, first_minute: i64, last_minute: i64) -> Result<Function> {
        self.calls.sort_unstable();
        let mut counts: BTreeMap<i64, f64> = BTreeMap::new();
        self.calls.iter().for_each(|call| *counts.entry(call.0.div_euclid(MINUTE)).or_default() += 1.0);
        // Fractions are carried forward, so that a rate of one call in ten minutes is not rounded away.
        let mut remainder = 0.0;
        self.counts.retain(|minute, calls| {
            let whole = (*calls + remainder).round();
            remainder += *calls - whole;
            *calls = whole;
            whole > counts.get(minute).copied().unwrap_or(0.0)
        });
        counts.extend(&self.counts);
        let most = counts.values().copied().fold(0.0, f64::max);
        ensure!(most <= MAX_CALLS_PER_MINUTE.into(), "{name:?} has over {MAX_CALLS_PER_MINUTE} calls in a minute");

        let missed =
            self.missed.iter().flat_map(|missed| missed.start.max(first_minute)..missed.end.min(last_minute + 1));
        let missed = missed.filter(|minute| !counts.contains_key(minute));
        let gaps = ranges(BTreeSet::from_iter(missed.map(|minute| (minute - first_minute) as u32)));

        let durations = self.calls.iter().filter_map(|call| call.1);
        let (sum, timed) = durations.fold((Duration::ZERO, 0), |(sum, count), duration| (sum + duration, count + 1));
        self.known.set_mean_duration((timed > 0).then(|| sum / timed));
        let logged = self.calls.into_iter().filter(|call| !self.counts.contains_key(&call.0.div_euclid(MINUTE)));
        let logged = logged.map(|(at, duration)| LoggedCall {
            arrived: Time::from_micros((at - first_minute * MINUTE).unsigned_abs()),
            duration: duration.map(|duration| duration.max(MIN_CALL)),
        });
        Ok(Function {
            name: name.into(),
            calls: counts.into_iter().map(|(minute, calls)| ((minute - first_minute) as u32, calls as u32)).collect(),
            logged: logged.collect(),
            gaps,
            ..self.known
        })
    }
}

impl Collector {
    pub(super) fn function(&mut self, app: &str, name: &str) -> &mut Collected {
        self.functions.entry(name.to_owned()).or_default().entry(app.to_owned()).or_default()
    }

    /// Adds one call. `arrived` is in microseconds.
    pub(super) fn add_call(&mut self, app: &str, name: &str, arrived: i64, duration: Option<Duration>) {
        self.function(app, name).calls.push((arrived, duration));
    }

    pub(super) fn watch(&mut self, from: i64, until: i64) {
        self.watched.extend(minutes_of(from, until));
    }

    /// Drops the single calls that lie outside `times`.
    pub(super) fn retain(&mut self, times: &RangeInclusive<i64>) {
        let functions = self.functions.values_mut().flat_map(BTreeMap::values_mut);
        functions.for_each(|function| function.calls.retain(|call| times.contains(&call.0)));
    }

    /// Builds the trace, from the minute of the first call to the last minute that had a call or was watched.
    pub(super) fn finish(mut self) -> Result<Trace> {
        let minutes = || self.functions.values().flat_map(BTreeMap::values).flat_map(Collected::minutes);
        let first = minutes().min().context("it has no calls")?;
        let last = minutes().chain(self.watched.last().copied()).max().unwrap_or(first);
        ensure!(last - first < MAX_TRACE_DAYS * 1440, "it spans more than {MAX_TRACE_DAYS} days");
        if !self.watched.is_empty() {
            self.watched.extend(minutes());
        }
        let watched = || self.watched.range(first..).map(|minute| (minute - first) as u32);
        let gaps = watched().zip(watched().skip(1)).map(|(before, after)| before + 1..after);
        let gaps = gaps.filter(|gap| !gap.is_empty()).collect();

        let mut functions = Vec::new();
        for (name, by_app) in self.functions {
            let apps = by_app.len();
            for (app, collected) in by_app {
                functions.push(collected.into_function(full_name(&app, &name, apps), first, last)?);
            }
        }
        functions.retain(|function| !function.calls.is_empty());
        ensure!(!functions.is_empty(), "it has no calls");
        functions.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(Trace { functions, minutes: (last - first + 1) as u32, first_minute: first, gaps, ..Trace::default() })
    }
}

fn ranges(minutes: BTreeSet<u32>) -> Vec<Range<u32>> {
    let mut ranges = Vec::<Range<u32>>::new();
    for minute in minutes {
        let start = ranges.pop_if(|last| last.end == minute).map_or(minute, |last| last.start);
        ranges.push(start..minute + 1);
    }
    ranges
}

pub(super) fn micros(time: Time) -> i64 {
    time.as_micros().cast_signed()
}

fn minutes_of(from: i64, until: i64) -> impl Iterator<Item = i64> {
    from.div_euclid(MINUTE)..=(until - 1).div_euclid(MINUTE)
}
