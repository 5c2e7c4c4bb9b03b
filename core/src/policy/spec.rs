//! A policy as users write it: a name and options, such as `kpa:delay=5m`.
//!
//! Each policy registers its name and options with `inventory::submit!`, in its own file.

use std::fmt;
use std::str::FromStr;

use serde_with::{DeserializeFromStr, SerializeDisplay};

use super::Policy;
use super::option::PolicyOption;
use crate::{Duration, Settings, Slots};

const MAX_OPTIONS: usize = 6;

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
}

inventory::collect!(PolicyKind);

/// A policy and the values of its options.
#[derive(Clone, Copy, derive_more::Debug, SerializeDisplay, DeserializeFromStr)]
#[debug("{}", self)]
pub struct PolicySpec {
    kind: &'static PolicyKind,
    /// The values that differ from their defaults, in the order of the policy's options.
    values: [Option<f64>; MAX_OPTIONS],
}

impl PolicySpec {
    pub(super) const fn new(kind: &'static PolicyKind) -> Self {
        Self { kind, values: [None; MAX_OPTIONS] }
    }

    /// Every policy with its default options, in order of name.
    pub fn all() -> impl Iterator<Item = Self> {
        let mut kinds = Vec::from_iter(inventory::iter::<PolicyKind>);
        kinds.sort_by_key(|kind| kind.name);
        kinds.into_iter().map(Self::new)
    }

    /// The policy's name, without options.
    pub fn name(self) -> &'static str {
        self.kind.name
    }

    /// Whether the policy follows the scaler's plans.
    pub fn needs_scaler(self) -> bool {
        self.kind.needs_scaler
    }

    /// Whether a gateway accepts the policy. The others exist only for comparison in a replay.
    pub fn runs_live(self) -> bool {
        self.kind.runs_live
    }

    pub(crate) fn measures_utilisation(self) -> bool {
        self.kind.measures_utilisation
    }

    pub(crate) fn build(self, settings: &Settings, slots: Slots) -> Box<dyn Policy> {
        (self.kind.build)(self, settings, slots)
    }

    /// The value of an option, or its default. It panics if the policy has no such option.
    pub(super) fn number(&self, key: &str) -> Option<f64> {
        let index = self.index_of(key).expect("a policy reads only the options that it has registered");
        self.values[index].or(self.kind.options[index].default)
    }

    pub(super) fn percent(&self, key: &str) -> u32 {
        self.number(key).unwrap_or_default() as u32
    }

    pub(super) fn duration(&self, key: &str) -> Option<Duration> {
        self.number(key).map(|micros| Duration::from_micros(micros as u64))
    }

    /// Like [`duration`](Self::duration), but it returns `None` if the policy has no such option.
    pub(super) fn optional_duration(&self, key: &str) -> Option<Duration> {
        self.index_of(key).and_then(|_| self.duration(key))
    }

    /// Like [`with`](Self::with). `None` leaves the option unchanged.
    pub(super) fn with_duration(self, key: &str, value: Option<Duration>) -> Self {
        value.map_or(self, |value| self.with(key, value.as_micros() as f64))
    }

    /// Sets an option, if the policy has it, to the nearest value that the option allows.
    pub(super) fn with(mut self, key: &str, value: f64) -> Self {
        if let Some(index) = self.index_of(key) {
            let option = &self.kind.options[index];
            let value = value.clamp(*option.range.start(), *option.range.end());
            self.values[index] = Some(value).filter(|value| Some(*value) != option.default);
        }
        self
    }

    fn index_of(&self, key: &str) -> Option<usize> {
        self.kind.options.iter().position(|option| option.key == key)
    }

    fn usage(&self) -> String {
        let options = Vec::from_iter(self.kind.options.iter().map(|option| option.usage()));
        if options.is_empty() { "no settings".into() } else { options.join(" or ") }
    }
}

impl FromStr for PolicySpec {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let lower = text.to_ascii_lowercase();
        let (name, options) = lower.split_once(':').unwrap_or((&lower, ""));
        let Some(mut spec) = Self::all().find(|spec| spec.name() == name.trim()) else {
            let names = Vec::from_iter(Self::all().map(Self::name));
            return Err(format!("expected one of {}, found {text:?}", names.join(", ")));
        };
        for option in options.split([',', ':']).filter(|option| !option.trim().is_empty()) {
            let (key, value) = option.split_once('=').unwrap_or((option, ""));
            let Some(index) = spec.index_of(key.trim()) else {
                return Err(format!("expected {} after {}, found {:?}", spec.usage(), spec.name(), key.trim()));
            };
            spec = spec.with(key.trim(), spec.kind.options[index].parse(value.trim())?);
        }
        if spec.kind.has_exclusive_options && spec.values.iter().flatten().count() > 1 {
            return Err(format!("expected only one of {}", spec.usage()));
        }
        Ok(spec)
    }
}

impl fmt::Display for PolicySpec {
    /// Writes only the options that differ from their defaults.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())?;
        let mut separator = ':';
        for (option, value) in self.kind.options.iter().zip(self.values) {
            if let Some(value) = value {
                write!(f, "{separator}{}={}", option.key, option.format(value))?;
                separator = ',';
            }
        }
        Ok(())
    }
}

impl PartialEq for PolicySpec {
    fn eq(&self, other: &Self) -> bool {
        (self.name(), self.values) == (other.name(), other.values)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn specs_round_trip_through_text() {
        let with_settings = [
            "kpa:delay=5m,target=50%,window=6s",
            "kpa+floor:delay=1m,lag=15s",
            "keda+floor:poll=15s,cooldown=1m,delay=0s",
            "openfaas:zero=15m",
            "keep-alive:idle=10m",
            "keep-alive:idle=2h,park=1m",
            "hpa:calls=0.5,delay=0s",
            "histogram:range=1h,head=0%,tail=95%,margin=20%",
            "hpaqt:p95=500ms",
            "q-threshold:efficiency=2.5",
        ];
        for text in PolicySpec::all().map(PolicySpec::name).chain(with_settings) {
            assert_eq!(text.parse::<PolicySpec>().unwrap().to_string(), text);
        }
    }

    #[test]
    fn every_policy_has_a_name_of_its_own_and_can_be_built() {
        let all = Vec::from_iter(PolicySpec::all());
        assert!(all.windows(2).all(|pair| pair[0].name() != pair[1].name()));
        for policy in all {
            assert!(policy.kind.options.len() <= MAX_OPTIONS, "{policy}");
            policy.build(&Settings::default(), Slots { length: Duration::MINUTE });
        }
    }

    #[test]
    fn a_parse_error_says_what_was_expected() {
        for (text, expected) in [
            ("kap", "hprl-cas, keda"),
            ("kpa:idle=5m", "delay=DURATION"),
            ("kpa:delay=5", "with a unit"),
            ("kpa:target=0.7", "whole percentage"),
            ("kpa:window=1s", "from 6s to 1h"),
            ("hpaqt:p95=1s,efficiency=2", "only one of"),
            ("hpaqt:efficiency=nan", "a number"),
            ("hprl-cas:x=1", "no settings"),
        ] {
            assert!(text.parse::<PolicySpec>().unwrap_err().contains(expected), "{text}");
        }
    }
}
