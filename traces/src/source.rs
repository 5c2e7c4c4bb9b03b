//! Detects the kind of a trace's source, and reads the functions that were asked for.

use std::io::Read;
use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use clap::Args;
use preheat_core::{Duration, Time};
use preheat_storage::{Database, MoveNote};

use super::azure::Keep;
use super::formats::Reader;
use super::log::LogOptions;
use super::pick::{self, Moments, Pick};
use super::scraped::{self, PrometheusOptions};
use super::{Trace, database};

/// Which functions of a trace are read, and how.
#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Reading the trace")]
pub struct TraceOptions {
    /// Read only some functions: volatile:N, sample:N[,seed=S], or part:K/N for every Nth in order of name
    #[arg(long, value_name = "HOW", conflicts_with = "functions")]
    pub pick: Option<Pick>,
    /// Read only this function; repeat it for more
    #[arg(long = "function", value_name = "NAME")]
    pub functions: Vec<String>,
    /// The options for reading logs.
    #[command(flatten)]
    pub log: LogOptions,
    /// The options for reading from Prometheus.
    #[command(flatten)]
    pub prometheus: PrometheusOptions,
}

impl Trace {
    /// Reads a folder, an archive or a file; a `sqlite://` or `postgres://` database; or a Prometheus server.
    ///
    /// `SOURCE@8d` stops at that time, and `SOURCE@1d..8d` also leaves out the start.
    /// Notes on how the trace was read are printed to standard error.
    pub fn read(source: impl AsRef<Path>, options: &TraceOptions) -> Result<Self> {
        let mut notes = Vec::new();
        let trace = Self::read_with_notes(source.as_ref(), options, &mut notes)?;
        notes.iter().for_each(|note| eprintln!("{note}"));
        Ok(trace)
    }

    /// Reads a trace like [`read`](Self::read), but adds the notes to `notes` and does not print them.
    pub fn read_with_notes(path: &Path, options: &TraceOptions, notes: &mut Vec<String>) -> Result<Self> {
        // A path or a URL may have an @ of its own.
        let is_part = |(_, part): &(&str, &str)| {
            !path.exists() && part.starts_with(char::is_numeric) && !part.contains(['/', ':'])
        };
        let Some((source, part)) = path.to_str().and_then(|text| text.rsplit_once('@')).filter(is_part) else {
            return Self::read_whole(path, options, notes);
        };
        let (from, until) = part.split_once("..").unwrap_or(("0s", part));
        let [from, until] = [from, if until.is_empty() { "never" } else { until }].map(|text| {
            let duration: Duration = text.parse().map_err(|expected| anyhow!("in @{part}: {expected}"))?;
            anyhow::Ok(duration.ratio(Duration::MINUTE) as u32)
        });
        let (from, until) = (from?, until?);
        let whole = Self::read_whole(Path::new(source), options, notes)?;
        ensure!(from < until.min(whole.minutes), "@{part} leaves nothing of a trace of {}", whole.end() - Time::ZERO);
        Ok(whole.cut(from, until))
    }

    fn read_whole(path: &Path, options: &TraceOptions, notes: &mut Vec<String>) -> Result<Self> {
        let text = path.to_string_lossy();
        let scheme = text.split_once(':').filter(|_| !path.exists()).map(|(scheme, _)| scheme.to_ascii_lowercase());
        let is_server = matches!(scheme.as_deref(), Some("http" | "https"));
        ensure!(
            is_server || !options.prometheus.needs_server(),
            "--query, --header and --ca-file need the URL of a Prometheus server"
        );
        let (mut pick, mut names) = (options.pick, options.functions.clone());

        let read_files = |keep: Keep| Reader::read(path, &options.log, &options.prometheus, keep);
        let mut trace = match scheme.as_deref() {
            _ if is_server => {
                scraped::query(&text, &options.prometheus, options.log.function_column.as_deref(), notes)?
            }
            Some("sqlite" | "postgres" | "postgresql") => {
                database::read(Database::parse(&text, &std::env::current_dir()?).map_err(anyhow::Error::msg)?)?
            }
            _ if is_sqlite(path) => database::read(Database::Sqlite(std::path::absolute(path)?))?,
            _ if let Some(note) = MoveNote::read(path) => database::read(Database::Sqlite(note.moved_to))?,
            // Files are read twice, so that only the picked functions are held. A pipe can be read only once.
            _ if pick.is_some() && (path.is_file() || path.is_dir()) => {
                let mut reader = read_files(Keep::Moments)?;
                if reader.azure.has_invocations() {
                    let (candidates, minutes) = reader.azure.candidates()?;
                    names = pick.take().map(|pick| pick.choose(candidates, minutes)).transpose()?.unwrap_or_default();
                    reader = read_files(Keep::named(&names))?;
                }
                reader.finish(path, notes)?
            }
            _ => read_files(Keep::named(&names))?.finish(path, notes)?,
        };
        if let Some(pick) = pick {
            let moments = |calls: &[(u32, u32)]| Moments::of(calls.iter().map(|minute| minute.1));
            let candidates = trace.functions.iter().map(|f| (f.name.to_string(), moments(&f.calls))).collect();
            names = pick.choose(candidates, trace.minutes)?;
        }
        pick::retain(&mut trace, &names)?;
        trace.time_zone = options.log.time_zone.clone();
        Ok(trace)
    }
}

fn is_sqlite(path: &Path) -> bool {
    let mut head = [0; 16];
    let is_read = path.is_file() && std::fs::File::open(path).and_then(|mut file| file.read_exact(&mut head)).is_ok();
    is_read && head == *b"SQLite format 3\0"
}
