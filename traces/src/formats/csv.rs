//! CSV files, which are either the Azure Functions 2019 dataset's or logs.

use anyhow::{Context, Result};

use super::{FileKind, Format, Reader};
use crate::table::Table;
use crate::text::Text;
use crate::{azure, files};

pub(super) const EXPECTED: &str = "expected an Azure Functions 2019 header (HashFunction and minute columns 1, 2, …), \
    a web server's access log, or a log with a column such as timestamp; use --time-column for another name";

// The header may follow many lines of titles, so any file is searched for one.
inventory::submit! { Format { priority: 200, recognises: |_, _| true, read } }

fn read(text: Text<'_>, reader: &mut Reader<'_>) -> Result<()> {
    let label = text.label.clone();
    let is_header = |columns: &[String]| azure::is_header(columns) || reader.log.options.is_header(columns);
    let table = Table::open(text, is_header)?.with_context(|| format!("{label}: {EXPECTED}"))?;
    if azure::is_header(&table.columns) {
        reader.file_kind = Some(FileKind::Azure);
        reader.azure.read(table, &files::file_name(&label))
    } else {
        reader.file_kind = Some(FileKind::Log);
        reader.log.read_table(table)
    }
}
