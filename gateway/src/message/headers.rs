//! Headers in the order and the letter case that they came in. There are few, so a search beats a hash.

use hyper::header::{HeaderMap, HeaderName, HeaderValue};

/// Names that are looked for are given in lower case.
#[derive(Clone, Default)]
pub(crate) struct Headers {
    text: Vec<u8>,
    lines: Vec<Line>,
}

/// `Name: value\r\n` in the text.
#[derive(Clone, Copy)]
struct Line {
    start: usize,
    colon: usize,
    end: usize,
}

impl Line {
    #[inline]
    fn name(self, text: &[u8]) -> &[u8] {
        &text[self.start..self.colon]
    }

    #[inline]
    fn value(self, text: &[u8]) -> &[u8] {
        &text[self.colon + 2..self.end - 2]
    }

    #[inline]
    fn is(self, name: &str, text: &[u8]) -> bool {
        self.colon - self.start == name.len() && self.name(text).eq_ignore_ascii_case(name.as_bytes())
    }
}

#[inline]
pub(crate) fn is_among<const N: usize>(word: &[u8], words: [&str; N]) -> bool {
    words.iter().any(|other| word.eq_ignore_ascii_case(other.as_bytes()))
}

impl Headers {
    /// With room for those that the gateway adds.
    pub(crate) fn with_capacity(lines: usize, bytes: usize) -> Self {
        Self { text: Vec::with_capacity(bytes + 192), lines: Vec::with_capacity(lines + 4) }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        self.lines.iter().map(|line| (line.name(&self.text), line.value(&self.text)))
    }

    #[inline]
    pub(crate) fn all<'a>(&'a self, name: &str) -> impl DoubleEndedIterator<Item = &'a [u8]> {
        self.lines.iter().filter(move |line| line.is(name, &self.text)).map(|line| line.value(&self.text))
    }

    #[inline]
    pub(crate) fn get(&self, name: &str) -> Option<&[u8]> {
        self.all(name).next()
    }

    pub(crate) fn text(&self, name: &str) -> Option<&str> {
        str::from_utf8(self.get(name)?).ok()
    }

    /// The items of a header that is a list.
    pub(crate) fn tokens<'a>(&'a self, name: &str) -> impl DoubleEndedIterator<Item = &'a [u8]> {
        self.all(name).flat_map(|list| list.split(|byte| *byte == b',')).map(<[u8]>::trim_ascii)
    }

    pub(crate) fn has_token(&self, name: &str, token: &str) -> bool {
        self.tokens(name).any(|found| is_among(found, [token]))
    }

    /// Only digits: `parse` alone would take a sign.
    pub(crate) fn content_length(&self) -> Option<u64> {
        self.text("content-length").filter(|digits| !digits.starts_with('+'))?.parse().ok()
    }

    /// A value with a line break is left out, so that none can become a second header.
    #[inline]
    pub(crate) fn add(&mut self, name: impl AsRef<[u8]>, value: impl AsRef<[u8]>) {
        let (name, value, start) = (name.as_ref(), value.as_ref(), self.text.len());
        if value.iter().fold(true, |is_plain, byte| is_plain & !matches!(byte, b'\r' | b'\n' | 0)) {
            [name, b": ", value, b"\r\n"].into_iter().for_each(|piece| self.text.extend_from_slice(piece));
            self.lines.push(Line { start, colon: start + name.len(), end: self.text.len() });
        }
    }

    /// Gives `name` the value of `other`, if there is one.
    pub(crate) fn add_copy(&mut self, name: &str, other: &str) {
        let Some(&Line { colon, end, .. }) = self.lines.iter().find(|line| line.is(other, &self.text)) else { return };
        let start = self.text.len();
        self.text.extend_from_slice(name.as_bytes());
        self.text.extend_from_within(colon..end);
        self.lines.push(Line { start, colon: start + name.len(), end: self.text.len() });
    }

    /// In the place, and the letter case, of the first that had the name.
    pub(crate) fn set(&mut self, name: &str, value: impl AsRef<[u8]>) {
        let Some(at) = self.lines.iter().position(|line| line.is(name, &self.text)) else {
            return self.add(name, value);
        };
        let (first, count) = (self.lines[at], self.remove(name));
        self.add(name, value);
        if let Some(line) = self.lines.get(count).copied() {
            self.text.copy_within(first.start..first.colon, line.start);
            self.lines[at..].rotate_right(1);
        }
    }

    /// Returns how many headers are left.
    pub(crate) fn remove(&mut self, name: &str) -> usize {
        self.lines.retain(|line| !line.is(name, &self.text));
        self.lines.len()
    }

    #[inline]
    pub(crate) fn retain(&mut self, mut is_wanted: impl FnMut(&[u8]) -> bool) {
        self.lines.retain(|line| is_wanted(line.name(&self.text)));
    }

    /// Neighbours in the text go in one piece.
    pub(crate) fn write_to(&self, bytes: &mut Vec<u8>) {
        for run in self.lines.chunk_by(|one, next| one.end == next.start) {
            bytes.extend_from_slice(&self.text[run[0].start..run[run.len() - 1].end]);
        }
    }

    pub(crate) fn to_map(&self) -> HeaderMap {
        let pair = |(name, value)| Some((HeaderName::from_bytes(name).ok()?, HeaderValue::from_bytes(value).ok()?));
        self.iter().filter_map(pair).collect()
    }
}

impl From<&HeaderMap> for Headers {
    fn from(map: &HeaderMap) -> Self {
        let mut headers = Self::with_capacity(map.len(), 32 * map.len());
        map.iter().for_each(|(name, value)| headers.add(name, value));
        headers
    }
}

#[test]
fn changes_keep_the_order_and_the_case_and_no_value_breaks_a_line() {
    let mut headers = Headers::default();
    [("A", "1"), ("HOST", "x"), ("B", "2"), ("host", "y")]
        .into_iter()
        .for_each(|(name, value)| headers.add(name, value));
    headers.set("host", "z");
    headers.add_copy("c", "b");
    headers.set("a", "1\r\nevil: yes");
    let mut bytes = Vec::new();
    headers.write_to(&mut bytes);
    assert_eq!(bytes, b"HOST: z\r\nB: 2\r\nc: 2\r\n");
}
