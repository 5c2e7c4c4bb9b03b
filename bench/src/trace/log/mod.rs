//! Logs with a row for each call, the Azure Functions 2021 format among them.

mod columns;
mod time;

use std::collections::BTreeSet;

use anyhow::{Result, anyhow, ensure};
use clap::Args;
use preheat_core::Span;

use self::columns::{Column, Columns};
use self::time::{TimeFormat, Unit};
use super::MOST_CALLS_PER_MINUTE;
use super::collector::{Collector, LONGEST_TRACE_DAYS, MINUTE};
use super::number::{self, Notation};
use super::table::{Table, normalise};

const MOST_ROWS: u64 = 100_000_000;
/// The one function of a log that names none.
pub(super) const UNNAMED: &str = "calls";
/// The years 2000 to 2050, as a spreadsheet counts days, if read as seconds.
const SPREADSHEET_DAYS: std::ops::Range<i64> = 36_526_000_000..54_789_000_000;

/// What a log's headings do not tell.
#[derive(Args, Clone, Debug, Default)]
pub struct LogOptions {
    /// A log's column or key with the time of arrival
    #[arg(long, value_name = "NAME")]
    pub time_column: Option<String>,
    /// How its times are written: a pattern such as "%d/%m/%Y %H:%M:%S", or s, ms, us, ns or days for numbers
    #[arg(long, value_name = "FORMAT")]
    pub time_format: Option<TimeFormat>,
    /// The column, key or Prometheus label with the function's name
    #[arg(long, value_name = "NAME")]
    pub function_column: Option<String>,
    /// The column or key with how long a call took
    #[arg(long, value_name = "NAME")]
    pub duration_column: Option<String>,
    /// The unit of bare durations: s, ms, us or ns [default: as the heading says, or s]
    #[arg(long, value_name = "UNIT")]
    pub duration_unit: Option<Unit>,
}

impl LogOptions {
    pub(super) fn is_header(&self, headings: &[String]) -> bool {
        // A title such as "Date, 2024-03-01" has a value where a header has none.
        let is_value = |heading: &String| heading.split(|c: char| !c.is_numeric()).any(|digits| digits.len() >= 4);
        columns::has_time(headings, self) && !headings.iter().any(is_value)
    }
}

pub(super) fn is_named_like_one(file_name: &str) -> bool {
    [".csv", ".tsv", ".json", ".ndjson", ".log"].iter().any(|extension| file_name.contains(extension))
}

/// A cell that cannot be used, and what was expected of it.
pub(super) type Fault = (usize, String);

pub(super) struct Log<'a> {
    pub(super) options: &'a LogOptions,
    pub(super) collector: Collector,
    pub(super) files: BTreeSet<String>,
    rows: u64,
    /// The earliest and the latest time.
    span: Option<(i64, i64)>,
    columns: Columns,
    /// What the user should know of how it was read.
    pub(super) notes: BTreeSet<String>,
    /// The sum of the durations, and their number.
    timed: (Span, u64),
}

impl<'a> Log<'a> {
    pub(super) fn new(options: &'a LogOptions) -> Self {
        let (collector, files, columns, notes, timed) = Default::default();
        Self { options, collector, files, rows: 0, span: None, columns, notes, timed }
    }

    /// A log beside its own compressed copy would count every call twice.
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
            let read = self.read_row(|column| table.text(column), table.notation(false));
            read.map_err(|(column, expected)| table.cell_error(column, expected))?;
            has_row = table.next_row()?;
        }
        Ok(())
    }

    /// For the rows that follow. `example` is a row, as far as the headings go that most rows have.
    pub(super) fn set_headings(&mut self, titles: &[String], example: &[String]) -> Result<(), String> {
        let headings: Vec<String> = titles.iter().map(|title| normalise(title)).collect();
        self.columns = Columns::find(&headings, example, self.options)?;
        let Columns { time, is_end, function, duration, count, .. } = self.columns;
        let mut note = format!("Calls {} at {:?}", if is_end { "end" } else { "arrive" }, titles[time.index]);
        note += &function.map_or(", all of one function (see --function-column)".into(), |column| {
            format!(", by {:?}", titles[column])
        });
        note.extend(duration.map(|Column { index, unit }| {
            let is_assumed = unit.or(self.options.duration_unit).is_none();
            format!(
                ", and take {:?}{}",
                titles[index],
                if is_assumed { " in seconds (see --duration-unit)" } else { "" }
            )
        }));
        note.extend(count.map(|column| format!("; a row is {:?} calls, spread over its minute", titles[column])));
        self.notes.insert(note);
        Ok(())
    }

    pub(super) fn read_row<S: AsRef<str>>(
        &mut self,
        cell: impl Fn(usize) -> S,
        notation: Notation,
    ) -> Result<(), Fault> {
        let Columns { time, date, is_end, end, function, app, duration, count } = self.columns;
        let instant = |column: Column, date: Option<usize>| {
            let (own, date) = (cell(column.index), date.map(&cell));
            let joined = date
                .filter(|_| own.as_ref().len() < 19 && own.as_ref().find(':').is_some_and(|at| at <= 2))
                .map(|date| format!("{} {}", date.as_ref(), own.as_ref()));
            let text = joined.as_deref().unwrap_or(own.as_ref());
            time::instant(text, self.options.time_format.as_ref(), column.unit, notation).map_err(|e| (column.index, e))
        };
        let stamped = instant(time, date)?;
        let took = match (duration, end) {
            (Some(Column { index, unit }), _) => {
                let unit = self.options.duration_unit.or(unit).unwrap_or(Unit::SECOND);
                time::duration(cell(index).as_ref(), unit, notation).map_err(|expected| (index, expected))?
            }
            (None, Some(end)) if !cell(end.index).as_ref().is_empty() => {
                let micros = u64::try_from(instant(end, date)? - stamped).ok().map(Span::from_micros);
                let within_a_day = micros.filter(|span| *span <= Span::DAY);
                Some(within_a_day.ok_or((end.index, "expected a time within a day after the start".into()))?)
            }
            _ => None,
        };
        let arrived = stamped - took.filter(|_| is_end).map_or(0, |took| took.as_micros() as i64);
        self.admit(arrived).map_err(|expected| (time.index, expected))?;

        self.timed = (self.timed.0 + took.unwrap_or_default(), self.timed.1 + u64::from(took.is_some()));
        let (name, app) = (function.map(&cell), app.map(&cell));
        let name = name.as_ref().map_or(UNNAMED, AsRef::as_ref);
        if let Some(column) = function.filter(|_| name.is_empty()) {
            return Err((column, "expected a name".into()));
        }
        let collected = self.collector.function(app.as_ref().map_or("", AsRef::as_ref), name);
        let Some(column) = count else {
            collected.calls.push((arrived, took));
            return Ok(());
        };
        let calls = number::parse(cell(column).as_ref(), Notation { whole: true, ..notation }).ok().flatten();
        let calls = calls.filter(|calls| (0.0..=MOST_CALLS_PER_MINUTE.into()).contains(calls));
        let minute = arrived.div_euclid(MINUTE) * MINUTE;
        collected.count(minute, minute + MINUTE, calls.ok_or((column, "expected a whole number of calls".into()))?);
        collected.known.set_usual_duration(took);
        Ok(())
    }

    fn admit(&mut self, arrived: i64) -> Result<(), String> {
        let (first, last) = self.span.map_or((arrived, arrived), |span| (span.0.min(arrived), span.1.max(arrived)));
        (self.span, self.rows) = (Some((first, last)), self.rows + 1);
        if last - first >= LONGEST_TRACE_DAYS * 1440 * MINUTE {
            Err(format!("expected a time within {LONGEST_TRACE_DAYS} days of the other rows"))
        } else if self.rows > MOST_ROWS {
            Err(format!("expected at most {MOST_ROWS} rows"))
        } else {
            Ok(())
        }
    }

    pub(super) fn finish(self) -> Result<Collector> {
        let may_be_days = self.span.is_some_and(|span| SPREADSHEET_DAYS.contains(&span.0) && span.1 - span.0 < MINUTE);
        ensure!(
            !may_be_days || self.options.time_format.is_some(),
            "the log's times may be seconds, or a spreadsheet's days: say --time-format s or --time-format days"
        );
        self.notes.iter().for_each(|note| eprintln!("{note}"));
        if let (sum, calls @ 1..) = self.timed {
            eprintln!("The mean call takes {:.3} s", (sum / calls).as_secs_f64());
        }
        Ok(self.collector)
    }
}
