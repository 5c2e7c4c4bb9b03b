//! The formats that a trace's files may have. Each format adds itself with `inventory::submit!`, in its own file.

mod access;
mod csv;
mod json;

use std::path::Path;

use anyhow::{Context, Result, bail};
use preheat_core::plural;

use crate::Trace;
use crate::azure::{self, Keep};
use crate::files::{self, Entry};
use crate::log::{self, Log, LogOptions};
use crate::scraped::PrometheusOptions;
use crate::text::Text;

const MAX_NAMED_FILES: usize = 5;

/// One kind of file. It has been unpacked and decoded before a format sees it.
struct Format {
    /// Formats are tried from the lowest priority up. JSON has 100 and CSV has 200, since they accept so much.
    priority: u8,
    /// Whether a file that begins with these bytes, of which there are up to 256 KiB, has this format.
    recognises: fn(&[u8], &LogOptions) -> bool,
    /// Reads the file's calls into the reader.
    read: fn(Text<'_>, &mut Reader<'_>) -> Result<()>,
}

inventory::collect!(Format);

/// The data read so far from the files of one trace.
pub(crate) struct Reader<'a> {
    /// The daily files of the Azure Functions 2019 dataset. If there are any, they are the trace.
    pub(crate) azure: azure::Reader,
    /// The calls from files of every other format.
    log: Log<'a>,
    prometheus: &'a PrometheusOptions,
    /// The kind of the current file, judged by its content. An error in a file of neither kind only skips that file.
    file_kind: Option<FileKind>,
    /// The first error in a log. It matters only if the logs turn out to be the trace.
    log_error: Option<anyhow::Error>,
    /// The files that are named like logs but have no known format, with their errors. Beside an access log, such as
    /// its `error.log`, they are only skipped.
    unknown_logs: Vec<(String, anyhow::Error)>,
    /// The files that were read as tables of calls. Beside an access log, they hold a server's own messages.
    table_files: Vec<String>,
    skipped_files: Vec<String>,
}

#[derive(Clone, Copy)]
enum FileKind {
    Azure,
    Log,
}

impl<'a> Reader<'a> {
    /// Reads a file, or all the files in a folder or an archive.
    pub(crate) fn read(
        path: &Path,
        log: &'a LogOptions,
        prometheus: &'a PrometheusOptions,
        keep: Keep,
    ) -> Result<Self> {
        let (azure, log) = (azure::Reader::new(keep), Log::new(log));
        let (file_kind, log_error, unknown_logs, table_files, skipped_files) = Default::default();
        let mut reader =
            Self { azure, log, prometheus, file_kind, log_error, unknown_logs, table_files, skipped_files };
        files::visit(path, &mut |entry| reader.read_file(entry))?;
        Ok(reader)
    }

    fn read_file(&mut self, Entry { label, named, content }: Entry<'_>) -> Result<()> {
        let name = files::file_name(&label);
        let options = self.log.options;
        let rows_before = self.log.rows;
        self.file_kind = None;
        let result = Text::open(&label, content).and_then(|mut text| {
            let head = text.head()?;
            let formats = inventory::iter::<Format>.into_iter().filter(|format| (format.recognises)(head, options));
            let format = formats.min_by_key(|format| format.priority).context("its format is not known")?;
            (format.read)(text, self)
        });
        let by_name = if azure::matches_file_name(&name) {
            Some(FileKind::Azure)
        } else {
            (named || log::matches_file_name(&name)).then_some(FileKind::Log)
        };
        match (result, self.file_kind.or(by_name)) {
            (Ok(()), _) => self.table_files.extend((self.log.rows > rows_before).then_some(name)),
            (Err(error), Some(FileKind::Azure)) => return Err(error),
            (Err(error), Some(FileKind::Log)) if self.file_kind.is_none() && !is_unreadable(&error) => {
                self.unknown_logs.push((name, error));
            }
            (Err(error), Some(FileKind::Log)) => drop(self.log_error.get_or_insert(error)),
            (Err(_), None) => self.skipped_files.push(name),
        }
        Ok(())
    }

    /// Makes the trace, and adds to `notes` what the user should know about how it was read.
    pub(crate) fn finish(mut self, path: &Path, notes: &mut Vec<String>) -> Result<Trace> {
        if self.azure.has_invocations() {
            return self.azure.finish(path, notes);
        }
        self.log_error.map_or(Ok(()), Err)?;
        let access = std::mem::take(&mut self.log.access);
        let access_notes = access.notes();
        if access.has_calls() {
            self.log = access.into_log(self.log.options)?;
            self.skipped_files.extend(self.unknown_logs.into_iter().map(|(name, _)| name).chain(self.table_files));
        } else if let Some((_, error)) = self.unknown_logs.into_iter().next() {
            return Err(error);
        }
        let skipped = self.skipped_files[..self.skipped_files.len().min(MAX_NAMED_FILES)].join(", ");
        if self.log.files.is_empty() {
            let others = format!(" (skipped: {skipped}; to read an archive, give its own path)");
            let others = if skipped.is_empty() { "" } else { &others };
            bail!("{} has no invocations file and no log: {}{others}", path.display(), csv::EXPECTED);
        }
        if self.log.rows == 0 && !access_notes.is_empty() {
            let notes = access_notes.join(". ");
            bail!(
                "{} has no calls. {notes}. To count every row of a CSV or JSON log, give --time-column",
                path.display()
            );
        }
        let (collector, log_notes) = self.log.finish()?;
        notes.extend(access_notes);
        notes.extend(log_notes);
        if !skipped.is_empty() {
            let files = plural(self.skipped_files.len(), "file");
            notes.push(format!("Skipped {files} that held no log, such as {skipped}"));
        }
        collector.finish().with_context(|| format!("cannot use {}", path.display()))
    }
}

/// Whether a file could not be read or unpacked, as opposed to having unexpected contents.
fn is_unreadable(error: &anyhow::Error) -> bool {
    error.chain().any(|cause| cause.is::<std::io::Error>())
}
