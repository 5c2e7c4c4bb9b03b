//! The options that policies take, with their units and ranges.

use std::ops::RangeInclusive;

use crate::Duration;

/// One `key=value` of a policy. Every value is held as a number, and a duration as microseconds.
pub(super) struct PolicyOption {
    pub(super) key: &'static str,
    pub(super) default: Option<f64>,
    unit: Unit,
    pub(super) range: RangeInclusive<f64>,
}

#[derive(Clone, Copy, strum::Display)]
#[strum(serialize_all = "UPPERCASE")]
enum Unit {
    Duration,
    Percent,
    Number,
}

impl PolicyOption {
    pub(super) const fn duration(key: &'static str, default: Option<Duration>, min: Duration, max: Duration) -> Self {
        let default = if let Some(default) = default { Some(default.as_micros() as f64) } else { None };
        Self { key, default, unit: Unit::Duration, range: min.as_micros() as f64..=max.as_micros() as f64 }
    }

    pub(super) const fn percent(key: &'static str, default: u32, min: u32, max: u32) -> Self {
        Self { key, default: Some(default as f64), unit: Unit::Percent, range: min as f64..=max as f64 }
    }

    /// A positive number with no default.
    pub(super) const fn number(key: &'static str) -> Self {
        Self { key, default: None, unit: Unit::Number, range: 0.001..=f64::MAX }
    }

    pub(super) fn parse(&self, text: &str) -> Result<f64, String> {
        let (min, max) = (self.format(*self.range.start()), self.format(*self.range.end()));
        let (value, expected) = match self.unit {
            Unit::Duration => {
                (Some(text.parse::<Duration>()?.as_micros() as f64), format!("a duration from {min} to {max}"))
            }
            Unit::Percent => {
                let percent = text.trim_end_matches('%').parse::<u32>().ok();
                (percent.map(f64::from), format!("a whole percentage from {min} to {max}"))
            }
            Unit::Number => (text.parse().ok(), format!("a number of at least {min}")),
        };
        value.filter(|value| self.range.contains(value)).ok_or_else(|| format!("expected {expected}, found {text:?}"))
    }

    pub(super) fn format(&self, value: f64) -> String {
        match self.unit {
            Unit::Duration => Duration::from_micros(value as u64).to_string(),
            Unit::Percent => format!("{value}%"),
            Unit::Number => value.to_string(),
        }
    }

    /// How the option appears in an error message, such as `delay=DURATION`.
    pub(super) fn usage(&self) -> String {
        format!("{}={}", self.key, self.unit)
    }
}
