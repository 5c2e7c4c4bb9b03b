//! Reads logs that have a row for each call, including the Azure Functions 2021 format.

pub(crate) mod access;
mod columns;
mod counts;
mod extent;
mod loggers;
mod time;

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use anyhow::{Result, anyhow, ensure};
use clap::Args;
use preheat_core::{Duration, TimeZone, plural};

use self::access::{FunctionFrom, LogFormat};
use self::columns::{Column, Columns};
use self::counts::{Counts, Row};
use self::extent::Extent;
use self::loggers::Logger;
use self::time::{TimeFormat, Unit};
use super::MAX_CALLS_PER_MINUTE;
use super::collector::{Collector, MINUTE};
use super::number::{self, Notation};
use super::table::{Table, normalise};

const MAX_ROWS: u64 = 100_000_000;
/// The longest that a row of counts may cover.
const MAX_INTERVAL: Duration = Duration::from_secs(32 * 86_400);
/// The function name that is used if a log names no function.
pub(super) const UNNAMED: &str = "calls";
/// The spreadsheet day numbers of the years 2000 to 2050, in microseconds after being misread as seconds.
const SPREADSHEET_DAYS: std::ops::Range<i64> = 36_526_000_000..54_789_000_000;

/// The options that make a file be read as a table, even if it is a known kind of access log.
const COLUMN_OPTIONS: [&str; 6] =
    ["time_column", "time_format", "function_column", "duration_column", "duration_unit", "count_column"];

/// The options for reading a log whose headings do not say enough.
#[derive(Args, Clone, Debug, Default)]
pub struct LogOptions {
    /// The time zone of the people who make the calls, such as Europe/Berlin. Days and weeks are counted in it, and
    /// times without an offset are read in it
    #[arg(long, default_value_t, value_name = "ZONE")]
    pub time_zone: TimeZone,
    /// The program that wrote an access log [default: recognised from its lines]
    #[arg(long, value_name = "NAME", ignore_case = true, conflicts_with_all = COLUMN_OPTIONS)]
    pub format: Option<LogFormat>,
    /// What names the function in an access log: host, upstream, path, path:N for the Nth part of the path, or none
    /// [default: the upstream or the host, whichever the format has]
    #[arg(long, value_name = "PART", conflicts_with_all = COLUMN_OPTIONS)]
    pub function_from: Option<FunctionFrom>,
    /// The log's column or key that holds the arrival time
    #[arg(long, value_name = "NAME")]
    pub time_column: Option<String>,
    /// The format of the log's times: a pattern such as "%d/%m/%Y %H:%M:%S", or s, ms, us, ns or days for numbers
    #[arg(long, value_name = "FORMAT")]
    pub time_format: Option<TimeFormat>,
    /// The column, key or Prometheus label that holds the function's name
    #[arg(long, value_name = "NAME")]
    pub function_column: Option<String>,
    /// The column or key that holds a call's duration
    #[arg(long, value_name = "NAME")]
    pub duration_column: Option<String>,
    /// The unit of durations that have none: s, ms, us or ns [default: from the heading, or from a recognised logger]
    #[arg(long, value_name = "UNIT")]
    pub duration_unit: Option<Unit>,
    /// The column or key that holds the number of calls in a row
    #[arg(long, value_name = "NAME")]
    pub count_column: Option<String>,
    /// The time that each row covers in a log of counts [default: inferred from the rows' times]
    #[arg(long, value_name = "DURATION", value_parser = count_interval)]
    pub count_interval: Option<Duration>,
}

fn count_interval(text: &str) -> Result<Duration, String> {
    Some(text.parse()?)
        .filter(|duration| (Duration::SECOND..=MAX_INTERVAL).contains(duration))
        .ok_or_else(|| format!("expected 1s to {MAX_INTERVAL}"))
}

impl LogOptions {
    /// Whether any of the [`COLUMN_OPTIONS`] was given.
    pub(super) fn names_columns(&self) -> bool {
        let columns = [&self.time_column, &self.function_column, &self.duration_column, &self.count_column];
        columns.iter().any(|column| column.is_some()) || self.time_format.is_some() || self.duration_unit.is_some()
    }

    pub(super) fn is_header(&self, headings: &[String]) -> bool {
        // A title line such as "Date, 2024-03-01" contains a value, which a header never does.
        let is_value = |heading: &String| heading.split(|c: char| !c.is_numeric()).any(|digits| digits.len() >= 4);
        columns::has_time(headings, self) && !headings.iter().any(is_value)
    }
}

pub(super) fn matches_file_name(file_name: &str) -> bool {
    [".csv", ".tsv", ".json", ".ndjson", ".log"].iter().any(|extension| file_name.contains(extension))
}

/// The column of a cell that cannot be used, and what was expected in it.
pub(super) type CellError = (usize, String);

pub(super) struct Log<'a> {
    pub(super) options: &'a LogOptions,
    pub(super) collector: Collector,
    pub(super) files: BTreeSet<String>,
    pub(super) access: access::Totals,
    pub(super) rows: u64,
    extent: Extent,
    counts: Counts,
    columns: Columns,
    /// The program that wrote the current file, if it is known, and the column of its `logger` key.
    logger: Option<(&'static Logger, Option<usize>)>,
    /// The number of rows that are not calls.
    other_rows: u64,
    /// Notes for the user on how the log was read.
    pub(super) notes: BTreeSet<String>,
    /// The total duration in seconds of the calls that have one, and the number of those calls.
    timed: (f64, u64),
}

impl<'a> Log<'a> {
    pub(super) fn new(options: &'a LogOptions) -> Self {
        let (collector, files, access, extent, counts, columns, notes, timed) = Default::default();
        Self {
            options,
            collector,
            files,
            access,
            rows: 0,
            extent,
            counts,
            columns,
            logger: None,
            other_rows: 0,
            notes,
            timed,
        }
    }

    /// Registers a file. It fails for a log's own compressed copy, which would count every call twice.
    pub(super) fn begin_file(&mut self, label: &str) -> Result<()> {
        let unpacked = [".gz", ".xz", ".bz2", ".zst"].iter().find_map(|end| label.strip_suffix(end)).unwrap_or(label);
        ensure!(self.files.insert(unpacked.to_owned()), "{label} is a second copy of {unpacked}: remove one");
        Ok(())
    }

    pub(super) fn read_table(&mut self, mut table: Table<'_>) -> Result<()> {
        self.begin_file(&table.lines.label)?;
        table.skips_repeated_header = true;
        let mut has_row = table.next_row()?;
        let example: Vec<String> = (0..table.columns.len()).map(|column| table.text(column).into_owned()).collect();
        self.set_headings(&table.titles, &example).map_err(|cause| anyhow!("{}: {cause}", table.lines.label))?;
        while has_row {
            let read = self.read_row(|column| table.text(column), table.notation(false), || table.place());
            read.map_err(|(column, expected)| table.cell_error(column, expected))?;
            has_row = table.next_row()?;
        }
        Ok(())
    }

    /// Sets the headings for the rows that follow. `example` has a cell for each heading that most rows have.
    pub(super) fn set_headings(&mut self, titles: &[String], example: &[String]) -> Result<(), String> {
        let headings: Vec<String> = titles.iter().map(|title| normalise(title)).collect();
        self.columns = Columns::find(&headings, example, self.options)?;
        let logger = self.columns.duration.and_then(|duration| Logger::recognise(&headings, duration.index));
        let may_be_end = !self.columns.is_start && self.columns.count.is_none();
        self.columns.is_end |= may_be_end && logger.is_some_and(|logger| logger.stamps_the_end);
        let Columns { time, is_end, end, function, duration, count, .. } = self.columns;
        let mut note = match count {
            Some(count) => format!(
                "Calls are counted in {:?} {} {:?}",
                titles[count],
                if is_end { "until" } else { "from" },
                titles[time.index]
            ),
            None => format!("Calls {} at {:?}", if is_end { "end" } else { "arrive" }, titles[time.index]),
        };
        note += &function.map_or(", belong to one function (see --function-column)".into(), |column| {
            format!(", belong to the function in {:?}", titles[column])
        });
        self.logger = logger.map(|logger| (logger, headings.iter().position(|heading| heading == "logger")));
        let stated_unit = self.options.duration_unit.or(duration.and_then(|duration| duration.unit));
        let unit = stated_unit.or(logger.map(|logger| logger.unit));
        // A start and an end need no unit.
        let has_both_ends = end.is_some() && count.is_none() && self.options.duration_column.is_none();
        self.columns.duration =
            duration.filter(|_| unit.is_some() || !has_both_ends).map(|column| Column { unit, ..column });
        if let Some(Column { index, .. }) = self.columns.duration {
            note += &format!(", and take {:?}", titles[index]);
            note.extend(unit.map(|unit| format!(" in {unit}")));
            note.extend(
                logger
                    .filter(|_| stated_unit.is_none())
                    .map(|logger| format!(", as {} writes it (see --duration-unit)", logger.name)),
            );
        } else {
            note.extend(end.map(|end| format!(", and last until {:?}", titles[end.index])));
        }
        self.notes.insert(note);
        Ok(())
    }

    /// Reads one row. `place` gives the row's file and line.
    pub(super) fn read_row<S: AsRef<str>>(
        &mut self,
        cell: impl Fn(usize) -> S,
        notation: Notation,
        place: impl FnOnce() -> String,
    ) -> Result<(), CellError> {
        let Columns { time, date, is_end, end, function, app, duration, count, .. } = self.columns;
        if let Some((logger, name)) = self.logger {
            let is_empty = |column: Option<usize>| column.is_some_and(|column| cell(column).as_ref().is_empty());
            let is_untimed = logger.logs_other_lines && is_empty(duration.map(|column| column.index));
            // A proxy names no service for a request that matches no route. Caddy logs a failed call twice.
            let is_repeat = name.is_some_and(|name| cell(name).as_ref().starts_with("http.log.error"));
            if is_untimed || is_empty(function) || is_repeat {
                self.other_rows += 1;
                return Ok(());
            }
        }
        let instant = |column: Column, date: Option<usize>| {
            let (own, date) = (cell(column.index), date.map(&cell));
            let joined = date
                .filter(|_| own.as_ref().len() < 19 && own.as_ref().find(':').is_some_and(|at| at <= 2))
                .map(|date| format!("{} {}", date.as_ref(), own.as_ref()));
            let text = joined.as_deref().unwrap_or(own.as_ref());
            // A date without a time of day is accepted only for a count of calls.
            let (format, zone) = (self.options.time_format.as_ref(), &self.options.time_zone);
            let midnight = count.filter(|_| column.unit.is_none()).and_then(|_| time::midnight(text, format, zone));
            midnight
                .map_or_else(|| time::instant(text, format, zone, column.unit, notation), Ok)
                .map_err(|e| (column.index, e))
        };
        let stamped = instant(time, date)?;
        let until_end = |longest: Duration, within: &str| {
            let Some(end) = end.filter(|end| !cell(end.index).as_ref().is_empty()) else { return Ok(None) };
            let micros = u64::try_from(instant(end, date)? - stamped).ok().map(Duration::from_micros);
            let expected = || (end.index, format!("expected a time within {within} after the start"));
            micros.filter(|duration| *duration <= longest).map(Some).ok_or_else(expected)
        };
        let took = match duration {
            Some(Column { index, unit }) => {
                time::duration(cell(index).as_ref(), unit, notation).map_err(|expected| (index, expected))?
            }
            None if count.is_none() => until_end(Duration::DAY, "a day")?,
            None => None,
        };
        let arrived = stamped - took.filter(|_| is_end && count.is_none()).map_or(0, |took| took.as_micros() as i64);

        let (name, app) = (function.map(&cell), app.map(&cell));
        let (name, app) = (name.as_ref().map_or(UNNAMED, AsRef::as_ref), app.as_ref().map_or("", AsRef::as_ref));
        if let Some(column) = function.filter(|_| name.is_empty()) {
            return Err((column, "expected a name".into()));
        }
        let Some(column) = count else {
            return self.add_call(app, name, arrived, took, place).map_err(|expected| (time.index, expected));
        };
        self.count_row(arrived, place).map_err(|expected| (time.index, expected))?;
        let calls = number::parse(cell(column).as_ref(), Notation { whole: true, ..notation }).ok().flatten();
        let calls = calls.filter(|calls| {
            (0.0..=f64::from(MAX_CALLS_PER_MINUTE) * MAX_INTERVAL.ratio(Duration::MINUTE)).contains(calls)
        });
        let calls = calls.ok_or((column, "expected a whole number of calls".into()))? as u64;
        let length = until_end(MAX_INTERVAL, "a month")?;
        self.counts.add(app, name, Row { stamped, is_end, length, calls, duration: took });
        self.record_duration(took, calls);
        Ok(())
    }

    /// Adds one call, whose arrival is in microseconds. `place` gives its file and line. The error says what was
    /// expected.
    pub(super) fn add_call(
        &mut self,
        app: &str,
        name: &str,
        arrived: i64,
        took: Option<Duration>,
        place: impl FnOnce() -> String,
    ) -> Result<(), String> {
        self.count_row(arrived, place)?;
        self.collector.add_call(app, name, arrived, took);
        self.record_duration(took, 1);
        Ok(())
    }

    fn count_row(&mut self, time: i64, place: impl FnOnce() -> String) -> Result<(), String> {
        self.rows += 1;
        self.extent.add(time, place)?;
        if self.rows > MAX_ROWS { Err(format!("expected at most {MAX_ROWS} rows")) } else { Ok(()) }
    }

    fn record_duration(&mut self, took: Option<Duration>, calls: u64) {
        if let Some(took) = took {
            self.timed = (self.timed.0 + took.as_secs_f64() * calls as f64, self.timed.1 + calls);
        }
    }

    /// Returns the calls, and notes for the user on how they were read.
    pub(super) fn finish(mut self) -> Result<(Collector, Vec<String>)> {
        let may_be_days = |times: RangeInclusive<i64>| {
            SPREADSHEET_DAYS.contains(times.start()) && times.end() - times.start() < MINUTE
        };
        ensure!(
            !self.extent.times().is_some_and(may_be_days) || self.options.time_format.is_some(),
            "the log's times may be seconds, or a spreadsheet's days: pass --time-format s or --time-format days"
        );
        let mut notes = Vec::from_iter(self.notes);
        let mut times = self.extent.times();
        if let Some((others, strays)) = self.extent.strays() {
            self.collector.retain(&others);
            self.counts.retain(&others);
            notes.push(strays);
            times = Some(others);
        }
        notes.extend(times.and_then(|times| self.extent.long_silence(&times)));
        if let Some(interval) = self.counts.spread(self.options.count_interval, &mut self.collector)? {
            notes.push(format!("Each row's calls are spread over {interval} (see --count-interval)"));
        }
        if self.other_rows > 0 {
            notes.push(format!(
                "Skipped {} that had no duration, had no function, or repeated another line",
                plural(self.other_rows, "line")
            ));
        }
        if let (sum, calls @ 1..) = self.timed {
            notes.push(format!("The mean call takes {:.3} s", sum / calls as f64));
        }
        if self.rows > 0 {
            let zone = &self.options.time_zone;
            notes.push(format!("The log is assumed to have no gaps, and times without an offset are read as {zone}"));
        }
        Ok((self.collector, notes))
    }
}
