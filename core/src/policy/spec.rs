//! Policies by name, as users write them: `kpa:delay=5m`.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::guarded::Guarded;
use super::keep_alive::KeepAlive;
use super::kpa::Kpa;
use crate::{Policy, Settings, Slots, Span};

/// A policy and its settings.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum PolicySpec {
    /// The scaler's forecast, corrected by the DQN.
    HprlCas,
    /// The scaler's forecast alone.
    Forecast,
    /// An instance for each waiting call, kept until it has been unused for a while.
    KeepAlive {
        /// How long. By default, the function's own `idle`.
        idle: Option<Span>,
    },
    /// Knative's pod autoscaler.
    Kpa {
        /// Its `scale-down-delay`.
        delay: Span,
    },
}

impl PolicySpec {
    /// Whether it follows the scaler's plans.
    pub fn is_planned(self) -> bool {
        matches!(self, Self::HprlCas | Self::Forecast)
    }

    pub(crate) fn build(self, settings: &Settings, slots: Slots) -> Box<dyn Policy> {
        match self {
            Self::HprlCas | Self::Forecast => Box::new(Guarded::new(slots)),
            Self::KeepAlive { idle } => Box::new(KeepAlive { idle: idle.unwrap_or(settings.idle) }),
            Self::Kpa { delay } => Box::new(Kpa::new(settings.concurrency, delay)),
        }
    }
}

impl FromStr for PolicySpec {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let lower = text.to_ascii_lowercase();
        let (name, options) = lower.split_once(':').unwrap_or((&lower, ""));
        let mut spec = match name.trim() {
            "hprl-cas" => Self::HprlCas,
            "forecast" => Self::Forecast,
            "keep-alive" => Self::KeepAlive { idle: None },
            "kpa" => Self::Kpa { delay: Span::ZERO },
            _ => return Err(format!("expected one of hprl-cas, forecast, keep-alive or kpa, found {text:?}")),
        };
        for option in options.split(',').map(str::trim).filter(|option| !option.is_empty()) {
            let (key, value) = option.split_once('=').unwrap_or((option, ""));
            match (&mut spec, key.trim()) {
                (Self::KeepAlive { idle }, "idle") => *idle = Some(value.parse()?),
                (Self::Kpa { delay }, "delay") => *delay = value.parse()?,
                (Self::KeepAlive { .. }, _) => return Err(format!("expected idle=DURATION, found {option:?}")),
                (Self::Kpa { .. }, _) => return Err(format!("expected delay=DURATION, found {option:?}")),
                _ => return Err(format!("expected no settings after {name}, found {option:?}")),
            }
        }
        Ok(spec)
    }
}

impl fmt::Display for PolicySpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::HprlCas => f.write_str("hprl-cas"),
            Self::Forecast => f.write_str("forecast"),
            Self::KeepAlive { idle: None } => f.write_str("keep-alive"),
            Self::KeepAlive { idle: Some(idle) } => write!(f, "keep-alive:idle={idle}"),
            Self::Kpa { delay: Span::ZERO } => f.write_str("kpa"),
            Self::Kpa { delay } => write!(f, "kpa:delay={delay}"),
        }
    }
}

impl TryFrom<String> for PolicySpec {
    type Error = String;
    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<PolicySpec> for String {
    fn from(spec: PolicySpec) -> Self {
        spec.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_survive_being_read_and_written() {
        for text in ["hprl-cas", "forecast", "kpa", "kpa:delay=5m", "keep-alive", "keep-alive:idle=10m"] {
            assert_eq!(text.parse::<PolicySpec>().unwrap().to_string(), text);
        }
    }

    #[test]
    fn a_mistake_says_what_was_expected() {
        for (text, expected) in [
            ("kap", "one of hprl-cas"),
            ("kpa:idle=5m", "delay=DURATION"),
            ("kpa:delay=5", "with a unit"),
            ("hprl-cas:x=1", "no settings"),
        ] {
            assert!(text.parse::<PolicySpec>().unwrap_err().contains(expected), "{text}");
        }
    }
}
