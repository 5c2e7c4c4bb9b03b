//! Reads the Azure Functions 2019 format, which has one file each of invocations, durations and memory per day.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use preheat_core::{Duration, plural};

use super::pick::Moments;
use super::table::Table;
use super::{Durations, Function, MAX_CALLS_PER_MINUTE, MINUTES_PER_DAY, Trace, full_name};

const LAST_MINUTE_COLUMN: u32 = 1_000_000;
const MIN_CALL_MS: f64 = 1.0;
const MAX_CALL_MS: f64 = 86_400_000.0;
const FUNCTION: &str = "hashfunction";
const APP: &str = "hashapp";
const MEMORY: &str = "averageallocatedmb";

/// A function's name need only be unique within its app.
type ByApp<T> = BTreeMap<String, T>;

/// Which rows the reader keeps in memory.
#[derive(Default)]
pub(super) enum Keep {
    #[default]
    All,
    /// Keep only the statistics needed to pick functions for a second pass.
    Moments,
    Named(HashSet<String>),
}

impl Keep {
    pub(super) fn named(names: &[String]) -> Self {
        // A function is called `APP/NAME` only if other apps use the same name, so those functions must be read too.
        let with_bare = names.iter().flat_map(|name| [name.as_str(), name.split_once('/').map_or("", |parts| parts.1)]);
        if names.is_empty() { Self::All } else { Self::Named(with_bare.map(str::to_owned).collect()) }
    }

    fn holds(&self, name: &str) -> bool {
        match self {
            Self::All => true,
            Self::Moments => false,
            Self::Named(names) => names.contains(name),
        }
    }
}

/// Reads the dataset's files. Minutes count from the start of day 1 until the trace's own start is known.
#[derive(Default)]
pub(super) struct Reader {
    keep: Keep,
    functions: BTreeMap<String, ByApp<Vec<(u32, u32)>>>,
    moments: HashMap<String, ByApp<Moments>>,
    /// The first minute, the minute after the last, and the label of each invocations file.
    file_ranges: Vec<(u32, u32, String)>,
    durations: HashMap<String, ByApp<BTreeMap<u32, Durations>>>,
    /// For each function, the first minute of the earliest day that lists it, and its memory in MB.
    function_memory: HashMap<String, ByApp<(u32, f64)>>,
    app_memory: HashMap<String, (u32, f64)>,
    /// The numbers of duration rows without a usable `Average`: first those with a median, then those without.
    bad_averages: (u64, u64),
}

impl Reader {
    pub(super) fn new(keep: Keep) -> Self {
        Self { keep, ..Self::default() }
    }

    pub(super) fn has_invocations(&self) -> bool {
        !self.file_ranges.is_empty()
    }

    pub(super) fn read(&mut self, mut table: Table<'_>, file_name: &str) -> Result<()> {
        let day_starts = (day_in(file_name).unwrap_or(1).max(1) - 1) * MINUTES_PER_DAY;
        let owner = table.column(FUNCTION).or(table.column(APP)).context("it names no function or app")?;
        match (table.column(MEMORY), table.column("average")) {
            (Some(megabytes), _) => self.read_memory(&mut table, owner, megabytes, day_starts),
            (None, Some(average)) if minute_columns(&table.columns).next().is_none() => {
                self.read_durations(&mut table, owner, average, day_starts)
            }
            _ => self.read_invocations(&mut table, owner, day_starts),
        }
    }

    fn read_invocations(&mut self, table: &mut Table<'_>, function: usize, day_starts: u32) -> Result<()> {
        let mut minutes: Vec<(u32, usize)> = minute_columns(&table.columns).collect();
        minutes.sort_unstable();
        if let Some(pair) = minutes.windows(2).find(|pair| pair[1].0 != pair[0].0 + 1) {
            return Err(table.error(format_args!("expected minute {} next, found {}", pair[0].0 + 1, pair[1].0)));
        }
        let first_column = minutes.first().map_or(1, |column| column.0);
        let first = day_starts + first_column.max(1) - 1;
        self.file_ranges.push((first, first + minutes.len() as u32, table.lines.label.clone()));

        let mut has_row = table.next_row()?;
        // Ignoring a minute with a damaged heading would silently shift or shorten the trace.
        let holds_a_number = |column: &usize| has_row && matches!(table.number(*column), Ok(Some(_)));
        if let Some(column) = unknown_neighbours(&table.columns, &minutes).into_iter().find(holds_a_number) {
            return Err(table.cell_error(column, "it is next to the minute columns, but its heading is not a minute"));
        }

        let (app, mut sums, mut rows) = (table.column(APP), vec![0_u32; minutes.len()], 0);
        let mut counts = sums.clone();
        while has_row {
            for (count, &(_, column)) in counts.iter_mut().zip(&minutes) {
                *count = table.count(column, MAX_CALLS_PER_MINUTE)?;
            }
            let is_total = rows > 0 && is_named_total(&table.text(function)) && counts == sums;
            let (name, app) = (table.required_name(function), app_in(table, app));
            has_row = table.next_row()?;
            if is_total && !has_row {
                break;
            }
            rows += 1;
            sums.iter_mut().zip(&counts).for_each(|(sum, count)| *sum = sum.saturating_add(*count));
            let name = name?;
            if self.keep.holds(&name) {
                let calls = self.functions.entry(name).or_default().entry(app).or_default();
                calls.extend((first..).zip(counts.iter().copied()).filter(|&(_, count)| count > 0));
            } else if matches!(self.keep, Keep::Moments) {
                *self.moments.entry(name).or_default().entry(app).or_default() += Moments::of(counts.iter().copied());
            }
        }
        Ok(())
    }

    fn read_durations(
        &mut self,
        table: &mut Table<'_>,
        function: usize,
        average: usize,
        day_starts: u32,
    ) -> Result<()> {
        let percent = |column: &str| column.strip_prefix("percentileaverage")?.parse::<u8>().ok().filter(|p| *p <= 100);
        let mut percents: Vec<(u8, usize)> =
            table.columns.iter().enumerate().filter_map(|(index, column)| Some((percent(column)?, index))).collect();
        percents.sort_unstable();
        let (app, median) = (table.column(APP), percents.iter().find(|pair| pair.0 == 50).map(|pair| pair.1));
        while table.next_row()? {
            if !self.keep.holds(&table.text(function)) {
                continue;
            }
            let duration = |column: usize| match table.number(column)? {
                Some(millis) if millis > MAX_CALL_MS => Err(table.cell_error(column, "expected at most a day, in ms")),
                millis => Ok(millis.map(|millis| Duration::from_secs_f64(millis.max(MIN_CALL_MS) / 1000.0))),
            };
            // The dataset has averages of 0 and below in rows whose percentiles are valid.
            let is_positive =
                |column: usize| table.number(column).map(|millis| millis.is_some_and(|millis| millis > 0.0));
            let mean_column = match median {
                _ if is_positive(average)? => average,
                Some(median) if is_positive(median)? => {
                    self.bad_averages.0 += 1;
                    median
                }
                _ => {
                    self.bad_averages.1 += u64::from(table.number(average)?.is_some());
                    average
                }
            };
            let Some(average) = duration(mean_column)? else { continue };
            let mut percentiles = Vec::new();
            for &(percent, column) in &percents {
                percentiles.extend(duration(column)?.map(|duration| (f64::from(percent) / 100.0, duration)));
            }
            let name = table.required_name(function)?;
            let days = self.durations.entry(name).or_default().entry(app_in(table, app)).or_default();
            days.entry(day_starts).or_insert(Durations { average, percentiles });
        }
        Ok(())
    }

    fn read_memory(&mut self, table: &mut Table<'_>, owner: usize, megabytes: usize, day_starts: u32) -> Result<()> {
        let (function, app) = (table.column(FUNCTION), table.column(APP));
        while table.next_row()? {
            let Some(megabytes) = table.number(megabytes)? else { continue };
            let (name, listed) = (table.required_name(owner)?, (day_starts, megabytes));
            let known = match function {
                Some(_) => self.function_memory.entry(name).or_default().entry(app_in(table, app)).or_insert(listed),
                None => self.app_memory.entry(name).or_insert(listed),
            };
            if day_starts < known.0 {
                *known = listed;
            }
        }
        Ok(())
    }

    /// Checks that the files follow each other, and returns the first minute and the minute after the last.
    fn extent(&mut self) -> Result<(u32, u32)> {
        self.file_ranges.sort();
        let (first, last) =
            self.file_ranges.first().zip(self.file_ranges.last()).context("there are no invocations")?;
        for ((_, ends, earlier), (begins, _, later)) in self.file_ranges.iter().zip(&self.file_ranges[1..]) {
            ensure!(
                ends <= begins,
                "{earlier} and {later} cover the same minutes; days are told apart by d01, d02, … in the name"
            );
            ensure!(ends == begins, "{} minutes are missing between {earlier} and {later}", begins - ends);
        }
        Ok((first.0, last.1))
    }

    /// Returns every function that a pass with [`Keep::Moments`] has seen, and the trace's length in minutes.
    pub(super) fn candidates(mut self) -> Result<(Vec<(String, Moments)>, u32)> {
        let (start, end) = self.extent()?;
        let named = self.moments.iter().flat_map(|(name, by_app)| {
            by_app.iter().map(|(app, moments)| (full_name(app, name, by_app.len()), *moments))
        });
        Ok((named.collect(), end - start))
    }

    pub(super) fn finish(mut self, path: &Path, notes: &mut Vec<String>) -> Result<Trace> {
        for (rows, taken) in [
            (self.bad_averages.0, "the median"),
            (self.bad_averages.1, "1 ms because there is no median above 0 either"),
        ] {
            if rows > 0 {
                notes.push(format!("Found {} with no Average above 0, and used {taken}", plural(rows, "duration row")));
            }
        }
        let (start, end) = self.extent()?;
        let mut functions = Vec::with_capacity(self.functions.len());
        for (name, by_app) in self.functions {
            let apps = by_app.len();
            for (app, calls) in by_app {
                let calls = merged(calls, start);
                ensure!(
                    calls.iter().all(|call| call.1 <= MAX_CALLS_PER_MINUTE),
                    "the rows of function {name:?} add up to more than {MAX_CALLS_PER_MINUTE} calls in a minute"
                );
                let days = of_app(self.durations.get(&name), &app).into_iter().flatten();
                let memory = of_app(self.function_memory.get(&name), &app).or(self.app_memory.get(&app));
                functions.push(Function {
                    calls,
                    durations: days.map(|(from, durations)| (from.saturating_sub(start), durations.clone())).collect(),
                    memory_mb: memory.map(|known| known.1),
                    name: full_name(&app, &name, apps).into(),
                    ..Function::default()
                });
            }
        }
        functions.sort_by(|a, b| a.name.cmp(&b.name));
        let is_picked = matches!(self.keep, Keep::Named(_));
        ensure!(is_picked || !functions.is_empty(), "{} has a header but no functions", path.display());
        Ok(Trace { functions, minutes: end - start, first_minute: start.into(), ..Trace::default() })
    }
}

pub(super) fn matches_file_name(file_name: &str) -> bool {
    let has_word = ["invocation", "duration", "memory"].iter().any(|word| file_name.contains(word));
    file_name.contains(".csv") && (has_word || day_in(file_name).is_some())
}

pub(super) fn is_header(columns: &[String]) -> bool {
    let has = |name: &str| columns.iter().any(|column| column == name);
    (has(FUNCTION) && (has("average") || minute_columns(columns).next().is_some()))
        || (has(MEMORY) && (has(APP) || has(FUNCTION)))
}

/// Yields the minute and the index of each minute column. R writes "X1" for "1", and a spreadsheet may write "1.0".
fn minute_columns(columns: &[String]) -> impl Iterator<Item = (u32, usize)> {
    let minute = |name: &str| name.trim_start_matches('x').trim_end_matches(".0").parse().ok();
    let columns = columns.iter().enumerate().filter_map(move |(index, name)| Some((minute(name)?, index)));
    columns.filter(|column| column.0 <= LAST_MINUTE_COLUMN)
}

/// The unrecognised columns just before the first minute and just after the last, if the day has room for more minutes.
fn unknown_neighbours(columns: &[String], minutes: &[(u32, usize)]) -> Vec<usize> {
    const KNOWN: [&str; 9] = ["average", "mean", "max", "hash", "trigger", "total", "sum", "invocations", "count"];
    let before = minutes.first().filter(|first| first.0 > 1).and_then(|first| first.1.checked_sub(1));
    let after = minutes.last().filter(|last| last.0 < MINUTES_PER_DAY).map(|last| last.1 + 1);
    let is_unknown = |column: &usize| {
        let is_named = columns.get(*column).is_none_or(|name| KNOWN.iter().any(|word| name.contains(word)));
        !is_named && minutes.iter().all(|minute| minute.1 != *column)
    };
    before.into_iter().chain(after).filter(is_unknown).collect()
}

fn is_named_total(name: &str) -> bool {
    let names = ["", "total", "totals", "grand total", "sum"];
    names.iter().any(|total| name.trim_end_matches(':').eq_ignore_ascii_case(total))
}

fn app_in(table: &Table<'_>, column: Option<usize>) -> String {
    column.map(|column| table.text(column).into_owned()).unwrap_or_default()
}

/// The entry for this app's function, or else the entry for the only function of that name.
fn of_app<'a, T>(by_app: Option<&'a ByApp<T>>, app: &str) -> Option<&'a T> {
    by_app.and_then(|by_app| by_app.get(app).or(by_app.values().next().filter(|_| by_app.len() == 1)))
}

/// Sorts the calls, makes their minutes relative to `start`, and adds up the rows of a function's triggers.
fn merged(mut calls: Vec<(u32, u32)>, start: u32) -> Vec<(u32, u32)> {
    calls.sort_unstable();
    calls.dedup_by(|later, kept| (later.0 == kept.0).then(|| kept.1 = kept.1.saturating_add(later.1)).is_some());
    calls.iter_mut().for_each(|call| call.0 -= start);
    calls.shrink_to_fit();
    calls
}

/// The day in a file's name, such as 7 for `invocations_per_function_md.anon.d07.csv`.
fn day_in(file_name: &str) -> Option<u32> {
    let day = |word: &str| word.strip_prefix("day").or(word.strip_prefix('d'))?.parse::<u16>().ok();
    file_name.rsplit(|c: char| !c.is_ascii_alphanumeric()).find_map(day).map(u32::from)
}
