//! Reads JSON Lines, a JSON array of calls, or a saved Prometheus response.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::io::{self, BufRead, Read};

use anyhow::{Context, Result, anyhow, bail};
use preheat_core::plural;
use serde_json::{Deserializer, Map, Value};

use super::{Format, Reader};
use crate::log::{Log, LogOptions, access};
use crate::number::Notation;
use crate::scraped;
use crate::text::Text;

const MAX_VALUE: u64 = 256 << 20;
/// A file's keys are chosen from this many of its first objects.
const SAMPLED_OBJECTS: usize = 10_000;

/// An object's values by key. Nested keys are joined with dots.
type Fields = BTreeMap<String, String>;

inventory::submit! { Format { priority: 100, recognises, read } }

fn recognises(head: &[u8], _: &LogOptions) -> bool {
    let has_object_line = head[..head.len().min(4096)].windows(3).any(|bytes| bytes == b"\n{\"");
    let mut head = head.iter().filter(|byte| !byte.is_ascii_whitespace());
    has_object_line || matches!((head.next(), head.next()), (Some(b'{'), _) | (Some(b'['), Some(b'{' | b']')))
}

fn read(text: Text<'_>, reader: &mut Reader<'_>) -> Result<()> {
    let (log, options) = (&mut reader.log, reader.prometheus);
    let Text { label, source, .. } = text;
    log.begin_file(&label)?;
    let position = Position::default();
    let requests = access::File::new(&label, "entry");
    let mut calls = Calls { label: &label, log, requests, sample: Vec::new(), keys: None, others: 0 };
    for value in Deserializer::from_reader(PositionReader { source, position: &position }).into_iter() {
        let line = position.take_first_line();
        match value.map_err(|error| anyhow!("{label}, line {line}: it is not JSON: {error}"))? {
            answer if scraped::is_answer(&answer) => {
                let Log { options: log_options, collector, .. } = &mut *calls.log;
                scraped::read_saved(answer, options, log_options.function_column.as_deref(), collector)
                    .with_context(|| label.clone())?;
            }
            value => match list_in(&value) {
                Some(list) => list.iter().zip(1..).try_for_each(|(call, n)| calls.add_call(call, ("entry", n)))?,
                None => calls.add_call(&value, ("line", line))?,
            },
        }
    }
    calls.finish()
}

/// Finds a list of calls, either as a bare array or in a wrapper such as `{"events": […], "nextToken": …}`.
fn list_in(value: &Value) -> Option<&Vec<Value>> {
    let is_wrapper_key =
        |key: &str| ["events", "records", "data", "items", "logs", "calls"].contains(&&*key.to_lowercase());
    let wrapped = || value.as_object().filter(|object| object.len() <= 3)?.iter().find(|field| is_wrapper_key(field.0));
    value.as_array().or_else(|| wrapped()?.1.as_array().filter(|list| list.iter().any(Value::is_object)))
}

struct Calls<'a, 'b> {
    label: &'a str,
    log: &'a mut Log<'b>,
    /// The entries that are from a known kind of access log.
    requests: access::File<'a>,
    /// The objects that wait for the keys to be chosen, each with its position in the file.
    sample: Vec<(Fields, (&'static str, u64))>,
    /// All keys, with those that most objects have first, and the number of those common keys.
    keys: Option<(Vec<String>, usize)>,
    /// The number of objects that are not calls, such as a server's own messages in its access log.
    others: u64,
}

impl Calls<'_, '_> {
    fn add_call(&mut self, call: &Value, at: (&'static str, u64)) -> Result<()> {
        let Some(object) = call.as_object() else { bail!("{}, {} {}: expected an object", self.label, at.0, at.1) };
        if self.requests.add_entry(call, at.1, self.log) {
            return Ok(());
        }
        let mut fields = Fields::new();
        flatten(object, "", &mut fields);
        self.sample.push((fields, at));
        if self.keys.is_some() || self.sample.len() == SAMPLED_OBJECTS { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> Result<()> {
        for (fields, (unit, number)) in self.choose_keys().map(|()| std::mem::take(&mut self.sample))? {
            let Some((keys, common)) = &self.keys else { break };
            if keys[..*common].iter().filter(|key| fields.contains_key(*key)).count() * 2 < *common && *common > 2 {
                self.others += 1;
                continue;
            }
            let cell = |column: usize| fields.get(&keys[column]).map_or("", String::as_str);
            let notation = Notation { whole: false, comma_may_be_decimal: false };
            self.log.read_row(cell, notation, || format!("{}, {unit} {number}", self.label)).map_err(
                |(column, expected)| {
                    let found: String = cell(column).chars().take(40).collect();
                    anyhow!("{}, {unit} {number}: key {:?}: {expected}, found {found:?}", self.label, keys[column])
                },
            )?;
        }
        Ok(())
    }

    fn choose_keys(&mut self) -> Result<()> {
        let Some((_, (unit, number))) = self.sample.first().filter(|_| self.keys.is_none()) else { return Ok(()) };
        let mut seen: BTreeMap<&String, (usize, &String)> = BTreeMap::new();
        for (key, value) in self.sample.iter().flat_map(|(fields, _)| fields) {
            seen.entry(key).or_insert((0, value)).0 += 1;
        }
        let (common, rare): (Vec<_>, Vec<_>) =
            seen.into_iter().partition(|(_, (count, _))| count * 2 >= self.sample.len());
        let keys: Vec<String> = common.iter().chain(&rare).map(|(key, _)| (*key).clone()).collect();
        let example: Vec<String> = common.iter().map(|(_, (_, value))| (*value).clone()).collect();
        self.log.set_headings(&keys, &example).map_err(|cause| anyhow!("{}, {unit} {number}: {cause}", self.label))?;
        self.keys = Some((keys, common.len()));
        Ok(())
    }

    fn finish(mut self) -> Result<()> {
        if self.requests.has_calls() {
            self.others += std::mem::take(&mut self.sample).len() as u64;
        }
        self.flush()?;
        self.requests.finish(self.log)?;
        if self.others > 0 {
            self.log.notes.insert(format!(
                "{}: skipped {} with too few of the keys that most objects have",
                self.label,
                plural(self.others, "object")
            ));
        }
        Ok(())
    }
}

fn flatten(object: &Map<String, Value>, prefix: &str, fields: &mut Fields) {
    for (key, value) in object {
        let key = format!("{prefix}{key}");
        match value {
            Value::Object(nested) => flatten(nested, &format!("{key}."), fields),
            Value::String(text) => drop(fields.insert(key, text.trim().to_owned())),
            Value::Null => drop(fields.insert(key, String::new())),
            other => drop(fields.insert(key, other.to_string())),
        }
    }
}

/// How far the parser has read.
#[derive(Default)]
struct Position {
    lines_passed: Cell<u64>,
    /// The line on which the current value began, and the value's size so far in bytes.
    value: Cell<Option<(u64, u64)>>,
}

impl Position {
    fn take_first_line(&self) -> u64 {
        self.value.take().map_or(self.lines_passed.get() + 1, |value| value.0)
    }
}

/// A reader that tracks the parser's position. That works because the parser reads one byte at a time.
struct PositionReader<'a, R> {
    source: R,
    position: &'a Position,
}

impl<R: BufRead> Read for PositionReader<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let (read, Position { lines_passed, value }) = (self.source.read(buffer)?, self.position);
        for byte in &buffer[..read] {
            let begun = || (!byte.is_ascii_whitespace()).then(|| (lines_passed.get() + 1, 0));
            value.update(|value| value.or_else(begun).map(|(line, bytes)| (line, bytes + 1)));
            lines_passed.update(|lines| lines + u64::from(*byte == b'\n'));
        }
        let is_too_large = value.get().is_some_and(|(_, bytes)| bytes > MAX_VALUE);
        if is_too_large { Err(io::Error::other("one value is over 256 MiB")) } else { Ok(read) }
    }
}
