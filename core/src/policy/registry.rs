//! The list of policies. Each policy adds itself with `inventory::submit!`, in its own file.

use std::ops::RangeInclusive;

use super::{Policy, PolicySpec};
use crate::{Duration, Settings, Slots};

type Build = fn(PolicySpec, &Settings, Slots) -> Box<dyn Policy>;

/// Describes one policy to the config file, the annotations and `preheat replay --policy`.
pub(super) struct PolicyKind {
    pub(super) name: &'static str,
    pub(super) build: Build,
    /// What users may write after the name, as in `kpa:delay=5m`.
    pub(super) options: &'static [PolicyOption],
    /// Whether users may give only one of the options.
    pub(super) has_exclusive_options: bool,
    /// Whether a gateway accepts the policy. The other policies exist only for comparison in a replay.
    pub(super) runs_live: bool,
    /// Whether the policy follows the scaler's plans.
    pub(super) needs_scaler: bool,
    /// Whether the policy adds instances as utilisation rises. If not, a pool with unlimited concurrency applies a
    /// default concurrency target.
    pub(super) measures_utilisation: bool,
}

inventory::collect!(PolicyKind);

impl PolicyKind {
    /// A policy that has no options, takes no plans and runs only in a replay.
    pub(super) const fn new(name: &'static str, build: Build) -> Self {
        Self {
            name,
            build,
            options: &[],
            has_exclusive_options: false,
            runs_live: false,
            needs_scaler: false,
            measures_utilisation: false,
        }
    }

    /// Every policy, in order of name.
    pub(super) fn all() -> Vec<&'static Self> {
        let mut all = Vec::from_iter(inventory::iter::<Self>);
        all.sort_by_key(|kind| kind.name);
        all
    }
}

/// One `key=value` of a policy. Every value is held as a number, and a duration as microseconds.
pub(super) struct PolicyOption {
    pub(super) key: &'static str,
    pub(super) default: Option<f64>,
    unit: Unit,
    range: RangeInclusive<f64>,
}

#[derive(Clone, Copy)]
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

    pub(super) fn clamp(&self, value: f64) -> f64 {
        value.clamp(*self.range.start(), *self.range.end())
    }

    /// How the option appears in an error message, such as `delay=DURATION`.
    pub(super) fn usage(&self) -> String {
        let placeholder = match self.unit {
            Unit::Duration => "DURATION",
            Unit::Percent => "PERCENT",
            Unit::Number => "NUMBER",
        };
        format!("{}={placeholder}", self.key)
    }
}
