//! Reads text in any common encoding, and numbers its lines as an editor does.

use std::io::{self, BufRead, BufReader, Read};

use anyhow::{Context, Result};
use encoding_rs_io::DecodeReaderBytesBuilder;

const MAX_LINES_PER_ROW: u64 = 20;
/// A log from `docker compose logs` may begin with many lines of other programs.
const HEAD_BYTES: usize = 1 << 18;
const MAX_LINE: usize = 16 << 20;

/// A reader of lines that end in LF, CRLF or CR.
pub(super) struct Text<'a> {
    /// The file's name in messages.
    pub(super) label: String,
    pub(super) source: BufReader<Box<dyn Read + 'a>>,
    pub(super) line: Vec<u8>,
    pub(super) number: u64,
    joined: u64,
    after_cr: bool,
}

impl<'a> Text<'a> {
    pub(super) fn open(label: &str, content: impl Read + 'a) -> Result<Self> {
        let mut decoded = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(content);
        // The start is read in one piece, so that `head` sees all of it however the stream is chunked.
        let mut head = Vec::new();
        decoded
            .by_ref()
            .take(HEAD_BYTES as u64)
            .read_to_end(&mut head)
            .with_context(|| format!("{label}: cannot read it"))?;
        let source = BufReader::with_capacity(HEAD_BYTES, Box::new(io::Cursor::new(head).chain(decoded)) as _);
        Ok(Self { label: label.to_owned(), source, line: Vec::new(), number: 0, joined: 0, after_cr: false })
    }

    /// The first 256 KiB, before any line has been read.
    pub(super) fn head(&mut self) -> io::Result<&[u8]> {
        self.source.fill_buf()
    }

    pub(super) fn advance(&mut self) -> io::Result<bool> {
        self.line.clear();
        self.number += 1 + std::mem::take(&mut self.joined);
        self.read()
    }

    /// Joins the next line to this one.
    pub(super) fn extend(&mut self) -> io::Result<()> {
        self.line.push(b' ');
        self.joined += 1;
        if self.joined < MAX_LINES_PER_ROW && self.read()? { Ok(()) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
    }

    fn read(&mut self) -> io::Result<bool> {
        let before = self.line.len();
        loop {
            let buffer = self.source.fill_buf()?;
            if buffer.is_empty() {
                return Ok(self.line.len() > before);
            }
            let skipped = usize::from(std::mem::take(&mut self.after_cr) && buffer[0] == b'\n');
            let end = buffer[skipped..].iter().position(|byte| matches!(byte, b'\n' | b'\r')).map(|at| at + skipped);
            self.line.extend_from_slice(&buffer[skipped..end.unwrap_or(buffer.len())]);
            self.after_cr = end.is_some_and(|end| buffer[end] == b'\r');
            let consumed = end.map_or(buffer.len(), |end| end + 1);
            self.source.consume(consumed);
            if self.line.len() > MAX_LINE {
                return Err(io::Error::other("the line is longer than 16 MiB"));
            } else if end.is_some() {
                return Ok(true);
            }
        }
    }
}
