//! Reads CSV files in any common encoding, line ending and delimiter. Title lines and blank rows are skipped.

use std::fmt::Display;

use anyhow::{Context, Result, anyhow};
use csv::ByteRecord;

use super::number::{self, Notation};
use super::text::Text;

const DELIMITERS: [u8; 4] = *b",;\t|";
const MAX_LINES_BEFORE_HEADER: u64 = 50;

/// A file positioned after its header.
pub(super) struct Table<'a> {
    /// The headings in lower case, with only their letters, digits and dots.
    pub(super) columns: Vec<String>,
    pub(super) titles: Vec<String>,
    /// Whether a repeated header is skipped. Logs may be concatenated, but Azure's days may not, because their minutes
    /// would be added together.
    pub(super) skips_repeated_header: bool,
    delimiter: u8,
    pub(super) lines: Text<'a>,
    parser: csv_core::Reader,
    row: ByteRecord,
    /// Whether the current line is a row that `next_row` has not returned yet.
    is_row_held: bool,
}

impl<'a> Table<'a> {
    /// Looks for a header that `is_header` accepts. Returns `None` if the file has none.
    pub(super) fn open(lines: Text<'a>, is_header: impl Fn(&[String]) -> bool) -> Result<Option<Self>> {
        let mut table = Self {
            columns: Vec::new(),
            titles: Vec::new(),
            skips_repeated_header: false,
            delimiter: b',',
            lines,
            parser: csv_core::Reader::new(),
            row: ByteRecord::new(),
            is_row_held: false,
        };
        while table.lines.number < MAX_LINES_BEFORE_HEADER && table.next_line()? {
            for delimiter in DELIMITERS {
                table.delimiter = delimiter;
                table.parser = csv_core::ReaderBuilder::new().delimiter(delimiter).build();
                table.split();
                table.titles = (0..table.row.len()).map(|column| table.text(column).into_owned()).collect();
                table.columns = table.titles.iter().map(|title| normalise(title)).collect();
                if is_header(&table.columns) {
                    return Ok(Some(table));
                }
            }
        }
        Ok(None)
    }

    /// Opens a file whose header is optional. Without a header, the file has the columns in `header`.
    pub(super) fn open_known(lines: Text<'a>, header: &str) -> Result<Self> {
        let titles = Vec::from_iter(header.split(',').map(String::from));
        let (known, label) = (Vec::from_iter(titles.iter().map(|title| normalise(title))), lines.label.clone());
        let is_header = |cells: &[String]| cells.iter().filter(|cell| known.contains(cell)).count() >= 2;
        let is_row = |cells: &[String]| {
            cells.len() + 1 >= known.len() && cells.iter().filter(|cell| cell.parse::<f64>().is_ok()).count() >= 3
        };
        let table = Self::open(lines, |cells| is_header(cells) || is_row(cells))?;
        let mut table = table.with_context(|| format!("{label}: expected rows of {header}"))?;
        if !is_header(&table.columns) {
            (table.titles, table.columns, table.is_row_held) = (titles, known, true);
        }
        Ok(Self { skips_repeated_header: true, ..table })
    }

    /// Returns the indices of these columns, or an error if one is missing.
    pub(super) fn required_columns<const N: usize>(&self, titles: [&str; N]) -> Result<[usize; N]> {
        match titles.iter().find(|title| self.column(&normalise(title)).is_none()) {
            Some(missing) => Err(self.error(format_args!("expected a column {missing:?}"))),
            None => Ok(titles.map(|title| self.column(&normalise(title)).unwrap_or_default())),
        }
    }

    pub(super) fn column(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|column| column == name)
    }

    /// Moves to the next row that holds anything. Returns whether there is one.
    pub(super) fn next_row(&mut self) -> Result<bool> {
        while std::mem::take(&mut self.is_row_held) || self.next_line()? {
            while !self.split() {
                self.lines.extend().map_err(|_| self.error("a quote is not closed"))?;
            }
            let used = self.row.iter().rposition(|cell| !cell.trim_ascii().is_empty()).map_or(0, |last| last + 1);
            if used == 0 || (used == 1 && self.lines.line.starts_with(b"#")) {
                continue;
            }
            let named = self.titles.iter().rposition(|title| !title.is_empty()).map_or(0, |last| last + 1);
            if self.row.len() < named || used > named {
                let found = self.row.len();
                return Err(self.error(format_args!("expected {named} columns, as in the header, found {found}")));
            }
            if (0..named).all(|column| self.text(column) == self.titles[column]) {
                if self.skips_repeated_header {
                    continue;
                }
                return Err(self.error("the header is repeated; keep each day in a file of its own"));
            }
            return Ok(true);
        }
        Ok(false)
    }

    pub(super) fn text(&self, column: usize) -> std::borrow::Cow<'_, str> {
        match String::from_utf8_lossy(self.row.get(column).unwrap_or_default()) {
            std::borrow::Cow::Borrowed(text) => unpad(text).into(),
            std::borrow::Cow::Owned(text) => unpad(&text).to_owned().into(),
        }
    }

    /// Reads a name from a cell that must not be empty.
    pub(super) fn required_name(&self, column: usize) -> Result<String> {
        let name = self.text(column);
        if name.is_empty() { Err(self.cell_error(column, "expected a name")) } else { Ok(name.into_owned()) }
    }

    /// Returns `None` for an empty cell.
    pub(super) fn number(&self, column: usize) -> Result<Option<f64>> {
        self.parse(column, false)
    }

    pub(super) fn count(&self, column: usize, most: u32) -> Result<u32> {
        if let Some(&[digit @ b'0'..=b'9']) = self.row.get(column) {
            return Ok((digit - b'0').into());
        }
        match self.parse(column, true)? {
            Some(count) if count.fract() == 0.0 && (0.0..=most.into()).contains(&count) => Ok(count as u32),
            _ => Err(self.cell_error(column, format_args!("expected a whole number of calls from 0 to {most}"))),
        }
    }

    pub(super) fn notation(&self, whole: bool) -> Notation {
        Notation { whole, comma_may_be_decimal: self.delimiter != b',' }
    }

    fn parse(&self, column: usize, whole: bool) -> Result<Option<f64>> {
        number::parse(&self.text(column), self.notation(whole)).map_err(|expected| self.cell_error(column, expected))
    }

    pub(super) fn cell_error(&self, column: usize, expected: impl Display) -> anyhow::Error {
        let found: String = self.text(column).chars().take(40).collect();
        self.error(format_args!("column {:?}: {expected}, found {found:?}", self.titles[column]))
    }

    pub(super) fn error(&self, cause: impl Display) -> anyhow::Error {
        anyhow!("{}: {cause}", self.place())
    }

    /// The file and the line of the current row.
    pub(super) fn place(&self) -> String {
        format!("{}, line {}", self.lines.label, self.lines.number)
    }

    fn next_line(&mut self) -> Result<bool> {
        self.lines.advance().with_context(|| format!("{}: cannot read it", self.place()))
    }

    /// Splits the line into cells. Returns `false` if the line ends inside a quoted cell.
    fn split(&mut self) -> bool {
        self.row.clear();
        if !self.lines.line.contains(&b'"') {
            self.lines.line.split(|byte| *byte == self.delimiter).for_each(|cell| self.row.push_field(cell));
            return true;
        }
        let line = [self.lines.line.as_slice(), b"\n"].concat();
        let mut rest = line.as_slice();
        let mut cell = vec![0; rest.len()];
        self.parser.reset();
        loop {
            let (result, read, written) = self.parser.read_field(rest, &mut cell);
            rest = &rest[read..];
            let csv_core::ReadFieldResult::Field { record_end } = result else { return self.lines.line.is_empty() };
            self.row.push_field(&cell[..written]);
            if record_end {
                return true;
            }
        }
    }
}

fn unpad(text: &str) -> &str {
    text.trim_matches(|c: char| c.is_whitespace() || matches!(c, '"' | '\u{feff}' | '\u{200b}' | '\u{1a}'))
}

pub(super) fn normalise(title: &str) -> String {
    title.chars().filter(|c| c.is_alphanumeric() || *c == '.').flat_map(char::to_lowercase).collect()
}
