//! Finds a log's columns by the names that loggers give them.

use super::LogOptions;
use super::loggers::Logger;
use super::time::{self, Unit};
use crate::table::normalise;

/// Each of these lists has the most likely heading first.
const STARTS: &str = "starttimestamp starttime start startedat started edgestarttimestamp";
const ARRIVALS: &str = "arrived arrival arrivaltime arrivedat timestamp time ts datetime receivedat invokedat \
    eventtime createdat timegenerated timeiso8601 timelocal msec unixtime epoch date";
const ENDS: &str = "endtimestamp endtime end endedat finishedat finished edgeendtimestamp";
const FUNCTIONS: &str =
    "function functionname func fn hashfunction functionid faasname service servicename endpoint route";
const APPS: &str = "app hashapp appname application namespace";
const DURATIONS: &str = "duration executiontime exectime elapsed latency responsetime requesttime took";
const COUNTS: &str = "calls count invocations requests callcount invocationcount requestcount numcalls numinvocations \
    numrequests totalcalls totalinvocations totalrequests";

#[derive(Clone, Copy, Default)]
pub(super) struct Column {
    pub(super) index: usize,
    /// The unit that the heading ends in, if any.
    pub(super) unit: Option<Unit>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Columns {
    pub(super) time: Column,
    /// The date's column, if the date is separate from the time.
    pub(super) date: Option<usize>,
    /// Whether `time` is when the call ended.
    pub(super) is_end: bool,
    /// Whether the heading says that `time` is when the call began.
    pub(super) is_start: bool,
    /// The column with the call's end, if `time` is its start.
    pub(super) end: Option<Column>,
    pub(super) function: Option<usize>,
    pub(super) app: Option<usize>,
    pub(super) duration: Option<Column>,
    pub(super) count: Option<usize>,
}

impl Columns {
    /// Finds the columns. `example` has a cell for each heading that most rows have. A rarer heading is used only for a
    /// duration or an end time, or if an option names it.
    pub(super) fn find(headings: &[String], example: &[String], options: &LogOptions) -> Result<Self, String> {
        let common = &headings[..example.len()];
        let given = |name: &Option<String>| {
            name.as_ref().map(|name| exactly(headings, name).ok_or(format!("there is no column {name:?}"))).transpose()
        };
        let given_time = given(&options.time_column)?;
        let durations =
            || named(headings, DURATIONS).filter(|column| given_time.is_none_or(|time| time.index != column.index));
        // An app's own log lines may have durations of other things, so a known logger's duration is preferred.
        let loggers_own = durations().find(|column| Logger::recognise(headings, column.index).is_some());
        let duration = given(&options.duration_column)?.or(loggers_own).or(durations().next());
        // "time" can also mean a duration, and "start" can mean the offset of a page.
        let times = || time_columns(common).filter(|time| duration.is_none_or(|other| other.index != time.index));
        let time = given_time
            .or(times().find(|time| time::is_absolute(&example[time.index])))
            .or(times().next())
            .ok_or("expected a key such as timestamp; use --time-column for another name")?;

        let is = |names: &str| named(headings, names).any(|column| column.index == time.index);
        let index = |names: &str| named(common, names).next().map(|column| column.index);
        let function = given(&options.function_column)?.map(|column| column.index);
        let function = function.or(index(FUNCTIONS)).or(common.iter().position(|heading| heading == "name"));
        let is_count = |heading: &String| COUNTS.split(' ').any(|name| name == heading);
        Ok(Self {
            time,
            date: index("date").filter(|&date| date != time.index && headings[time.index].ends_with("time")),
            is_end: is(ENDS),
            is_start: is(STARTS) || is("arrived arrival arrivaltime arrivedat receivedat invokedat"),
            end: named(headings, ENDS).next().filter(|_| is(STARTS)),
            function: function.or(index(APPS)),
            app: index(APPS).filter(|&app| function.is_some_and(|function| function != app)),
            duration,
            count: given(&options.count_column)?.map(|column| column.index).or(common.iter().position(is_count)),
        })
    }
}

pub(super) fn has_time(headings: &[String], options: &LogOptions) -> bool {
    match &options.time_column {
        Some(name) => exactly(headings, name).is_some(),
        None => time_columns(headings).next().is_some(),
    }
}

fn time_columns(headings: &[String]) -> impl Iterator<Item = Column> {
    [STARTS, ARRIVALS, ENDS].into_iter().flat_map(|names| named(headings, names))
}

fn exactly(headings: &[String], name: &str) -> Option<Column> {
    let index = headings.iter().position(|heading| *heading == normalise(name))?;
    let words = name.trim_end_matches(|c: char| !c.is_alphabetic());
    let last_word =
        [words.rsplit(|c: char| !c.is_alphabetic()).next(), words.rfind(char::is_uppercase).map(|at| &words[at..])];
    Some(Column { index, unit: last_word.into_iter().find_map(|word| word?.parse().ok()) })
}

/// Finds the columns with these names. A heading may end in a unit or "utc". Top-level JSON keys come before nested
/// keys.
fn named<'a>(headings: &'a [String], names: &'a str) -> impl Iterator<Item = Column> {
    let matching = move |name: &str, nested: bool| {
        headings.iter().enumerate().find_map(|(index, heading)| {
            let own = if nested { heading.rsplit('.').next()? } else { heading };
            match own.replace('.', "").strip_prefix(name)? {
                "" | "utc" => Some(Column { index, unit: None }),
                unit => Some(Column { index, unit: Some(unit.trim_start_matches("in").parse().ok()?) }),
            }
        })
    };
    [false, true].into_iter().flat_map(move |nested| names.split(' ').filter_map(move |name| matching(name, nested)))
}
