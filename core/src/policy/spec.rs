//! Policies by name, as users write them: `kpa:delay=5m`.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::guarded::Guarded;
use super::histogram::{Histogram, HistogramOptions};
use super::hpa::{Hpa, HpaOptions};
use super::keep_alive::KeepAlive;
use super::kpa::{Floored, Kpa, KpaOptions};
use super::threshold::{Method, Objective, Threshold};
use crate::{Policy, Settings, Slots, Span};

/// A policy and its settings.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum PolicySpec {
    /// The scaler's forecast, corrected by the DQN.
    HprlCas,
    /// The scaler's forecast alone.
    Forecast,
    /// The paper's first ablation: instances for the mean forecast.
    Lstm,
    /// The paper's second: a DQN with no forecast.
    Dqn,
    /// Plans from the true count of every slot.
    Oracle,
    /// An instance for each waiting call, kept until it has been unused for a while.
    KeepAlive {
        /// How long. By default, the function's own `idle`.
        idle: Option<Span>,
    },
    /// Knative's pod autoscaler.
    Kpa(KpaOptions),
    /// The same above a floor that the scaler sets, from demand that is scraped this often.
    KpaFloor(KpaOptions, Span),
    /// Kubernetes' horizontal pod autoscaler.
    Hpa(HpaOptions),
    /// The hybrid histogram of "Serverless in the Wild".
    Histogram(HistogramOptions),
    /// Thresholds that are tuned by Q-learning.
    Threshold(Method, Objective),
}

const PLAIN: [(&str, PolicySpec); 13] = [
    ("hprl-cas", PolicySpec::HprlCas),
    ("forecast", PolicySpec::Forecast),
    ("keep-alive", PolicySpec::KeepAlive { idle: None }),
    ("kpa", PolicySpec::Kpa(KpaOptions::DEFAULT)),
    ("hpaqt", PolicySpec::Threshold(Method::Hpaqt, Objective::Wait)),
    ("kpa+floor", PolicySpec::KpaFloor(KpaOptions::DEFAULT, Span::from_secs(30))),
    ("hpa", PolicySpec::Hpa(HpaOptions::DEFAULT)),
    ("histogram", PolicySpec::Histogram(HistogramOptions::DEFAULT)),
    ("q-threshold", PolicySpec::Threshold(Method::Original, Objective::Wait)),
    ("augmented-q-threshold", PolicySpec::Threshold(Method::Augmented, Objective::Wait)),
    ("lstm", PolicySpec::Lstm),
    ("dqn", PolicySpec::Dqn),
    ("oracle", PolicySpec::Oracle),
];

impl PolicySpec {
    /// Whether it follows the plans of the scaler and its networks.
    pub fn needs_scaler(self) -> bool {
        matches!(self, Self::HprlCas | Self::Forecast | Self::Lstm | Self::Dqn | Self::KpaFloor(..))
    }

    /// What the scaler plans by for a platform that keeps unused instances for a minute and this `delay`.
    pub fn floor(delay: Span, lag: Span) -> Self {
        Self::KpaFloor(KpaOptions { delay, ..KpaOptions::DEFAULT }, lag)
    }

    /// A floor above an autoscaler that aims at this percentage of its target, and averages over this window.
    /// `None` leaves one as it is. Each is kept within what Knative allows.
    pub fn tuned(self, percent: Option<f64>, window: Option<Span>) -> Self {
        let Self::KpaFloor(kpa, lag) = self else { return self };
        let percent = percent.map_or(kpa.percent, |percent| (percent.round() as u32).clamp(1, 100));
        let window = window.map_or(kpa.window, |window| window.clamp(Span::from_secs(6), Span::MINUTE * 60));
        Self::KpaFloor(KpaOptions { percent, window, ..kpa }, lag)
    }

    /// A floor above the same autoscaler once its scale-down delay has been removed.
    pub fn without_delay(self) -> Self {
        let Self::KpaFloor(kpa, lag) = self else { return self };
        Self::KpaFloor(KpaOptions { delay: Span::ZERO, ..kpa }, lag)
    }

    /// If it sets another platform's floor: how long that keeps an unused instance by itself, and how late demand is seen.
    pub fn kept_and_lag(self) -> Option<(Span, Span)> {
        if let Self::KpaFloor(kpa, lag) = self { Some((kpa.window + kpa.delay, lag)) } else { None }
    }

    /// Whether a gateway offers it. The others are rivals for the replay.
    pub fn runs_live(self) -> bool {
        matches!(
            self,
            Self::HprlCas | Self::Forecast | Self::KeepAlive { .. } | Self::Kpa(_) | Self::Threshold(Method::Hpaqt, _)
        )
    }

    pub(crate) fn measures_utilisation(self) -> bool {
        matches!(self, Self::Kpa(_) | Self::KpaFloor(..) | Self::Hpa(_) | Self::Threshold(..))
    }

    /// Its name without its settings.
    pub fn name(self) -> &'static str {
        let is_namesake = |plain: &Self| match (*plain, self) {
            (Self::Threshold(method, _), Self::Threshold(own, _)) => method == own,
            _ => std::mem::discriminant(plain) == std::mem::discriminant(&self),
        };
        PLAIN.iter().find(|(_, plain)| is_namesake(plain)).map_or("", |(name, _)| name)
    }

    pub(crate) fn build(self, settings: &Settings, slots: Slots) -> Box<dyn Policy> {
        match self {
            Self::HprlCas | Self::Forecast | Self::Lstm | Self::Dqn | Self::Oracle => Box::new(Guarded::new(slots)),
            Self::KeepAlive { idle } => Box::new(KeepAlive { idle: idle.unwrap_or(settings.idle) }),
            Self::Kpa(options) => Box::new(Kpa::new(settings.nominal_concurrency(), options)),
            Self::KpaFloor(options, _) => Box::new(Floored::new(Kpa::new(settings.nominal_concurrency(), options))),
            Self::Hpa(options) => Box::new(Hpa::new(options)),
            Self::Histogram(options) => Box::new(Histogram::new(options)),
            Self::Threshold(method, objective) => Box::new(Threshold::new(method, objective, settings.slo)),
        }
    }

    fn set(&mut self, key: &str, value: &str) -> Result<(), String> {
        let (second, hour) = (Span::SECOND, Span::MINUTE * 60);
        match (&mut *self, key) {
            (Self::KeepAlive { idle }, "idle") => *idle = Some(value.parse()?),
            (Self::Kpa(kpa) | Self::KpaFloor(kpa, _), "delay") => kpa.delay = value.parse()?,
            (Self::Kpa(kpa) | Self::KpaFloor(kpa, _), "target") => kpa.percent = percent(value, 1..=100)?,
            (Self::Kpa(kpa) | Self::KpaFloor(kpa, _), "window") => kpa.window = span(value, second * 6..=hour)?,
            (Self::KpaFloor(_, lag), "lag") => *lag = span(value, Span::ZERO..=Span::MINUTE * 5)?,
            (Self::Hpa(hpa), "target") => hpa.percent = percent(value, 1..=100)?,
            (Self::Hpa(hpa), "calls") => hpa.calls = Some(positive(value)?),
            (Self::Hpa(hpa), "delay") => hpa.delay = Some(span(value, Span::ZERO..=hour)?),
            (Self::Histogram(histogram), "range") => histogram.range = span(value, Span::MINUTE..=Span::DAY)?,
            (Self::Histogram(histogram), "head") => histogram.head = percent(value, 0..=50)?,
            (Self::Histogram(histogram), "tail") => histogram.tail = percent(value, 50..=100)?,
            (Self::Histogram(histogram), "margin") => histogram.margin = percent(value, 0..=100)?,
            (Self::Threshold(_, Objective::Latency(_) | Objective::Efficiency(_)), "p95" | "efficiency") => {
                return Err("expected one objective, p95 or efficiency".into());
            }
            (Self::Threshold(_, objective), "p95") => {
                *objective = Objective::Latency(span(value, Span::from_millis(1)..=Span::DAY)?);
            }
            (Self::Threshold(_, objective), "efficiency") => *objective = Objective::Efficiency(positive(value)?),
            _ => return Err(format!("expected {} after {}, found {key:?}", self.keys(), self.name())),
        }
        Ok(())
    }

    fn keys(self) -> &'static str {
        match self {
            Self::KeepAlive { .. } => "idle=DURATION",
            Self::Kpa(_) => "delay=DURATION, target=PERCENT or window=DURATION",
            Self::KpaFloor(..) => "lag=DURATION, delay=DURATION, target=PERCENT or window=DURATION",
            Self::Hpa(_) => "target=PERCENT, calls=NUMBER or delay=DURATION",
            Self::Histogram(_) => "range=DURATION, head=PERCENT, tail=PERCENT or margin=PERCENT",
            Self::Threshold(..) => "p95=DURATION or efficiency=NUMBER",
            _ => "no settings",
        }
    }

    /// Every setting that has a value, as `key=value`.
    fn options(self) -> Vec<String> {
        let given = |key: &str, value: Option<String>| value.map(|value| format!("{key}={value}"));
        let span = |key: &str, value: Option<Span>| given(key, value.map(|span| span.to_string()));
        let percent = |key: &str, value: u32| given(key, Some(format!("{value}%")));
        let options = match self {
            Self::KeepAlive { idle } => vec![span("idle", idle)],
            Self::Kpa(KpaOptions { delay, percent: target, window }) => {
                vec![span("delay", Some(delay)), percent("target", target), span("window", Some(window))]
            }
            Self::KpaFloor(kpa, lag) => {
                Self::Kpa(kpa).options().into_iter().map(Some).chain([span("lag", Some(lag))]).collect()
            }
            Self::Hpa(HpaOptions { percent: target, calls, delay }) => {
                vec![percent("target", target), given("calls", calls.map(|n| n.to_string())), span("delay", delay)]
            }
            Self::Histogram(HistogramOptions { range, head, tail, margin }) => {
                vec![
                    span("range", Some(range)),
                    percent("head", head),
                    percent("tail", tail),
                    percent("margin", margin),
                ]
            }
            Self::Threshold(_, Objective::Latency(p95)) => vec![span("p95", Some(p95))],
            Self::Threshold(_, Objective::Efficiency(calls)) => vec![given("efficiency", Some(calls.to_string()))],
            _ => Vec::new(),
        };
        options.into_iter().flatten().collect()
    }
}

fn span(text: &str, range: RangeInclusive<Span>) -> Result<Span, String> {
    let expected = || format!("expected a duration from {} to {}, found {text:?}", range.start(), range.end());
    Some(text.parse()?).filter(|span| range.contains(span)).ok_or_else(expected)
}

fn percent(text: &str, range: RangeInclusive<u32>) -> Result<u32, String> {
    let expected =
        || format!("expected a whole percentage from {}% to {}%, found {text:?}", range.start(), range.end());
    text.trim_end_matches('%').parse().ok().filter(|percent| range.contains(percent)).ok_or_else(expected)
}

fn positive(text: &str) -> Result<f64, String> {
    let number = text.parse().ok().filter(|number: &f64| number.is_finite() && *number >= 0.001);
    number.ok_or_else(|| format!("expected a number of at least 0.001, found {text:?}"))
}

impl FromStr for PolicySpec {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let lower = text.to_ascii_lowercase();
        let (name, options) = lower.split_once(':').unwrap_or((&lower, ""));
        let Some(&(_, mut spec)) = PLAIN.iter().find(|plain| plain.0 == name.trim()) else {
            return Err(format!("expected one of {}, found {text:?}", PLAIN.map(|plain| plain.0).join(", ")));
        };
        for option in options.split([',', ':']).filter(|option| !option.trim().is_empty()) {
            let (key, value) = option.split_once('=').unwrap_or((option, ""));
            spec.set(key.trim(), value.trim())?;
        }
        Ok(spec)
    }
}

impl fmt::Display for PolicySpec {
    /// With the settings that differ from the defaults.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let defaults = self.name().parse().map_or(Vec::new(), Self::options);
        let mut options = self.options();
        options.retain(|option| !defaults.contains(option));
        write!(f, "{}{}{}", self.name(), if options.is_empty() { "" } else { ":" }, options.join(","))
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
        let with_settings = [
            "kpa:delay=5m,target=50%,window=6s",
            "kpa+floor:delay=1m,lag=15s",
            "keep-alive:idle=10m",
            "hpa:calls=0.5,delay=0s",
            "histogram:range=1h,head=0%,tail=95%,margin=20%",
            "hpaqt:p95=500ms",
            "q-threshold:efficiency=2.5",
        ];
        for text in PLAIN.map(|plain| plain.0).into_iter().chain(with_settings) {
            assert_eq!(text.parse::<PolicySpec>().unwrap().to_string(), text);
        }
    }

    #[test]
    fn a_mistake_says_what_was_expected() {
        for (text, expected) in [
            ("kap", "one of hprl-cas"),
            ("kpa:idle=5m", "delay=DURATION"),
            ("kpa:delay=5", "with a unit"),
            ("kpa:target=0.7", "whole percentage"),
            ("kpa:window=1s", "from 6s to 1h"),
            ("hpaqt:p95=1s,efficiency=2", "one objective"),
            ("hpaqt:efficiency=nan", "a number"),
            ("hprl-cas:x=1", "no settings"),
        ] {
            assert!(text.parse::<PolicySpec>().unwrap_err().contains(expected), "{text}");
        }
    }
}
