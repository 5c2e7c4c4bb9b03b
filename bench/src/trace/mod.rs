//! A trace in memory: calls per function and minute.

mod azure;
mod files;
mod number;
mod table;

use std::path::Path;
use std::sync::Arc;

use preheat_core::{Span, Time};

const MINUTES_PER_DAY: u32 = 1440;

/// Functions over a stretch of whole minutes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Trace {
    /// In order of name, so that the order of rows and files changes no result.
    pub functions: Vec<Function>,
    /// Its length.
    pub minutes: u32,
}

/// One function's calls.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Function {
    /// Its `HashFunction`.
    pub name: Arc<str>,
    /// (minute from the trace's start, calls) in order of time, without the idle minutes.
    pub calls: Vec<(u32, u32)>,
    /// (first minute, durations from then on) in order of time. The first also covers what is before it.
    pub durations: Vec<(u32, Durations)>,
    /// As the trace gives it.
    pub memory_mb: Option<f64>,
}

/// How long a function's calls take.
#[derive(Clone, Debug, PartialEq)]
pub struct Durations {
    /// The mean.
    pub average: Span,
    /// (share of calls, duration that they stay within), rising. It may be empty.
    pub percentiles: Vec<(f64, Span)>,
}

impl Trace {
    /// Reads Azure Functions 2019 files from a folder, an archive or a single file, plain or compressed.
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        azure::read(path)
    }

    /// When its last minute ends.
    pub fn end(&self) -> Time {
        Time::ZERO + Span::MINUTE * self.minutes.into()
    }

    /// Only the minutes in `from..until`, with `from` as the new start.
    pub fn cut(&self, from: u32, until: u32) -> Self {
        let until = until.min(self.minutes);
        let cut = |function: &Function| Function {
            name: function.name.clone(),
            calls: (function.calls.iter().filter(|(minute, _)| (from..until).contains(minute)))
                .map(|&(minute, calls)| (minute - from, calls))
                .collect(),
            durations: (function.durations.iter())
                .map(|(minute, durations)| (minute.saturating_sub(from), durations.clone()))
                .collect(),
            memory_mb: function.memory_mb,
        };
        Self { functions: self.functions.iter().map(cut).collect(), minutes: until.saturating_sub(from) }
    }
}

impl Function {
    pub(crate) fn durations_at(&self, minute: u32) -> Option<&Durations> {
        let begun = self.durations.partition_point(|(from, _)| *from <= minute);
        self.durations.get(begun.saturating_sub(1)).map(|(_, durations)| durations)
    }
}
