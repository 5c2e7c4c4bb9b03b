//! CSV files as people save them: any common encoding, line ending and delimiter, with titles and blank rows.

use std::fmt::Display;
use std::io::{self, BufRead, BufReader, Read};

use anyhow::{Context, Result, anyhow};
use csv::ByteRecord;
use encoding_rs_io::DecodeReaderBytesBuilder;

use super::number::{self, Notation};

const DELIMITERS: [u8; 4] = *b",;\t|";
const MOST_LINES_BEFORE_HEADER: u64 = 50;
const MOST_LINES_PER_ROW: u64 = 20;
const LONGEST_LINE: usize = 16 << 20;

/// A file positioned after its header.
pub(super) struct Table<'a> {
    pub(super) label: String,
    /// In lower case, with only their letters, digits and points.
    pub(super) columns: Vec<String>,
    titles: Vec<String>,
    delimiter: u8,
    lines: Lines<'a>,
    parser: csv_core::Reader,
    row: ByteRecord,
}

impl<'a> Table<'a> {
    /// Looks for a header that `is_header` accepts. Gives nothing for a file without one.
    pub(super) fn open(label: &str, content: impl Read + 'a, is_header: fn(&[String]) -> bool) -> Result<Option<Self>> {
        let decoded = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(content);
        let mut table = Self {
            label: label.to_owned(),
            columns: Vec::new(),
            titles: Vec::new(),
            delimiter: b',',
            lines: Lines {
                source: BufReader::new(Box::new(decoded)),
                text: Vec::new(),
                number: 0,
                joined: 0,
                after_cr: false,
            },
            parser: csv_core::Reader::new(),
            row: ByteRecord::new(),
        };
        while table.lines.number < MOST_LINES_BEFORE_HEADER && table.next_line()? {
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

    pub(super) fn column(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|column| column == name)
    }

    /// Moves to the next row that holds anything. Returns whether there is one.
    pub(super) fn next_row(&mut self) -> Result<bool> {
        while self.next_line()? {
            while !self.split() {
                self.lines.extend().map_err(|_| self.error("a quote is not closed"))?;
            }
            let used = self.row.iter().rposition(|cell| !cell.trim_ascii().is_empty()).map_or(0, |last| last + 1);
            if used == 0 || (used == 1 && self.lines.text.starts_with(b"#")) {
                continue;
            }
            let named = self.titles.iter().rposition(|title| !title.is_empty()).map_or(0, |last| last + 1);
            if self.row.len() < named || used > named {
                let found = self.row.len();
                return Err(self.error(format_args!("expected {named} columns, as in the header, found {found}")));
            }
            if (0..named).all(|column| self.text(column) == self.titles[column]) {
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

    /// Nothing for an empty cell.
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

    fn parse(&self, column: usize, whole: bool) -> Result<Option<f64>> {
        let notation = Notation { whole, comma_may_be_decimal: self.delimiter != b',' };
        number::parse(&self.text(column), notation).map_err(|expected| self.cell_error(column, expected))
    }

    pub(super) fn cell_error(&self, column: usize, expected: impl Display) -> anyhow::Error {
        let found: String = self.text(column).chars().take(40).collect();
        self.error(format_args!("column {:?}: {expected}, found {found:?}", self.titles[column]))
    }

    pub(super) fn error(&self, cause: impl Display) -> anyhow::Error {
        anyhow!("{}, line {}: {cause}", self.label, self.lines.number)
    }

    fn next_line(&mut self) -> Result<bool> {
        self.lines.advance().with_context(|| format!("{}, line {}: cannot read it", self.label, self.lines.number))
    }

    /// Returns whether the row is whole, rather than inside a quoted cell at the end of the line.
    fn split(&mut self) -> bool {
        let line = [self.lines.text.as_slice(), b"\n"].concat();
        let mut rest = line.as_slice();
        let mut cell = vec![0; rest.len()];
        self.row.clear();
        self.parser.reset();
        loop {
            let (result, read, written) = self.parser.read_field(rest, &mut cell);
            rest = &rest[read..];
            let csv_core::ReadFieldResult::Field { record_end } = result else { return self.lines.text.is_empty() };
            self.row.push_field(&cell[..written]);
            if record_end {
                return true;
            }
        }
    }
}

/// Lines ended by LF, CRLF or CR, counted so that errors name the line that an editor shows.
struct Lines<'a> {
    source: BufReader<Box<dyn Read + 'a>>,
    text: Vec<u8>,
    number: u64,
    joined: u64,
    after_cr: bool,
}

impl Lines<'_> {
    fn advance(&mut self) -> io::Result<bool> {
        self.text.clear();
        self.number += 1 + std::mem::take(&mut self.joined);
        self.read()
    }

    /// Joins the next line to this one.
    fn extend(&mut self) -> io::Result<()> {
        self.text.push(b' ');
        self.joined += 1;
        if self.joined < MOST_LINES_PER_ROW && self.read()? { Ok(()) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
    }

    fn read(&mut self) -> io::Result<bool> {
        let before = self.text.len();
        loop {
            let buffer = self.source.fill_buf()?;
            if buffer.is_empty() {
                return Ok(self.text.len() > before);
            }
            let skipped = usize::from(std::mem::take(&mut self.after_cr) && buffer[0] == b'\n');
            let end = buffer[skipped..].iter().position(|byte| matches!(byte, b'\n' | b'\r')).map(|at| at + skipped);
            self.text.extend_from_slice(&buffer[skipped..end.unwrap_or(buffer.len())]);
            self.after_cr = end.is_some_and(|end| buffer[end] == b'\r');
            let consumed = end.map_or(buffer.len(), |end| end + 1);
            self.source.consume(consumed);
            if self.text.len() > LONGEST_LINE {
                return Err(io::Error::other("the line is longer than 16 MiB"));
            } else if end.is_some() {
                return Ok(true);
            }
        }
    }
}

fn unpad(text: &str) -> &str {
    text.trim_matches(|c: char| c.is_whitespace() || matches!(c, '"' | '\u{feff}' | '\u{200b}' | '\u{1a}'))
}

fn normalise(title: &str) -> String {
    title.chars().filter(|c| c.is_alphanumeric() || *c == '.').flat_map(char::to_lowercase).collect()
}
