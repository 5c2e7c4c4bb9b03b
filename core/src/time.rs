//! Instants and durations in whole microseconds, so that replays are exact and arithmetic is cheap. The arithmetic
//! saturates instead of overflowing.

use std::fmt;
use std::ops::{Add, AddAssign, Div, Mul, Sub};
use std::str::FromStr;
use std::time::{Duration as StdDuration, SystemTime, UNIX_EPOCH};

use derive_more::Display;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, de};
use serde_with::SerializeDisplay;

const MICROS_PER_SECOND: u64 = 1_000_000;

/// How far the clocks of a gateway and its scaler may differ. A record dated further in the future than this was
/// written by a wrong clock, and is ignored.
pub const CLOCK_SKEW: Duration = Duration::from_secs(10);

/// An instant: microseconds since the Unix epoch in a gateway, or since the start of a trace. It is displayed in
/// RFC 3339 format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, Display)]
#[display("{}", Timestamp::from(*self))]
pub struct Time(u64);

impl Time {
    /// The epoch.
    pub const ZERO: Self = Self(0);
    /// An instant later than every real one. It stands for "no deadline".
    pub const NEVER: Self = Self(u64::MAX);

    /// The instant this many microseconds after the epoch.
    pub const fn from_micros(micros: u64) -> Self {
        Self(micros)
    }

    /// Microseconds since the epoch.
    pub const fn as_micros(self) -> u64 {
        self.0
    }

    /// The latest multiple of `step` that is not after this instant.
    pub const fn floor(self, step: Duration) -> Self {
        Self(self.0 - self.0 % step.0)
    }

    /// How many whole `step`s lie between the epoch and this instant.
    pub const fn index(self, step: Duration) -> u64 {
        self.0 / step.0
    }
}

impl From<SystemTime> for Time {
    fn from(time: SystemTime) -> Self {
        Self::ZERO + Duration::from(time.duration_since(UNIX_EPOCH).unwrap_or_default())
    }
}

impl From<Timestamp> for Time {
    fn from(time: Timestamp) -> Self {
        Self(time.as_microsecond().max(0).unsigned_abs())
    }
}

impl From<Time> for Timestamp {
    fn from(time: Time) -> Self {
        i64::try_from(time.0).ok().and_then(|micros| Self::from_microsecond(micros).ok()).unwrap_or(Self::MAX)
    }
}

impl FromStr for Time {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, &'static str> {
        let time = text.trim().parse::<Timestamp>();
        time.map(Self::from).map_err(|_| "expected a time with its offset, such as 2026-01-31T12:00:00Z")
    }
}

/// A length of time, written as `500ms`, `30s`, `1h30m`, `8d` or `never`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, JsonSchema, SerializeDisplay)]
pub struct Duration(#[schemars(with = "String")] u64);

impl Duration {
    /// A duration of zero.
    pub const ZERO: Self = Self(0);
    /// One second.
    pub const SECOND: Self = Self::from_secs(1);
    /// One minute.
    pub const MINUTE: Self = Self::from_secs(60);
    /// One hour.
    pub const HOUR: Self = Self::from_secs(3600);
    /// One day.
    pub const DAY: Self = Self::from_secs(86_400);
    /// A limit that is never reached.
    pub const FOREVER: Self = Self(u64::MAX);

    /// Creates a duration from microseconds.
    pub const fn from_micros(micros: u64) -> Self {
        Self(micros)
    }

    /// Creates a duration from milliseconds.
    pub const fn from_millis(millis: u64) -> Self {
        Self(millis.saturating_mul(1000))
    }

    /// Creates a duration from seconds.
    pub const fn from_secs(seconds: u64) -> Self {
        Self(seconds.saturating_mul(MICROS_PER_SECOND))
    }

    /// Creates a duration from seconds, rounded to the nearest microsecond. Negative numbers and NaN give zero.
    pub fn from_secs_f64(seconds: f64) -> Self {
        Self((seconds * MICROS_PER_SECOND as f64).round() as u64)
    }

    /// The duration in microseconds.
    pub const fn as_micros(self) -> u64 {
        self.0
    }

    /// The duration in seconds.
    pub fn as_secs_f64(self) -> f64 {
        self.0 as f64 / MICROS_PER_SECOND as f64
    }

    /// This duration divided by `other`.
    pub fn ratio(self, other: Self) -> f64 {
        self.0 as f64 / other.0 as f64
    }
}

impl Add<Duration> for Time {
    type Output = Self;
    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(duration.0))
    }
}

impl Sub<Duration> for Time {
    type Output = Self;
    fn sub(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(duration.0))
    }
}

impl Sub for Time {
    type Output = Duration;
    fn sub(self, earlier: Self) -> Duration {
        Duration(self.0.saturating_sub(earlier.0))
    }
}

impl Add for Duration {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl AddAssign for Duration {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Sub for Duration {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl Mul<u64> for Duration {
    type Output = Self;
    fn mul(self, times: u64) -> Self {
        Self(self.0.saturating_mul(times))
    }
}

impl Div<u64> for Duration {
    type Output = Self;
    fn div(self, parts: u64) -> Self {
        Self(self.0 / parts)
    }
}

impl From<StdDuration> for Duration {
    fn from(duration: StdDuration) -> Self {
        Self(u64::try_from(duration.as_micros()).unwrap_or(u64::MAX))
    }
}

impl From<Duration> for StdDuration {
    fn from(duration: Duration) -> Self {
        Self::from_micros(duration.0)
    }
}

const EXPECTED_DURATION: &str = r#"a duration with a unit, such as "500ms", "30s", "10m", "12h" or "8d""#;

impl FromStr for Duration {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // The text is lowercased first, because "10M" would otherwise be read as ten months.
        match text.trim().to_ascii_lowercase().as_str() {
            "never" => Ok(Self::FOREVER),
            lower => humantime::parse_duration(lower)
                .map(Self::from)
                .map_err(|_| format!("expected {EXPECTED_DURATION}, found {text:?}")),
        }
    }
}

impl fmt::Display for Duration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const UNITS: [(u64, &str); 5] =
            [(86_400_000_000, "d"), (3_600_000_000, "h"), (60_000_000, "m"), (1_000_000, "s"), (1000, "ms")];
        match UNITS.iter().find(|(size, _)| self.0.is_multiple_of(*size)) {
            _ if self.0 == 0 => f.write_str("0s"),
            _ if *self == Self::FOREVER => f.write_str("never"),
            // The parser counts sub-second units in nanoseconds, which overflow after 584 years.
            _ if self.0 > u64::MAX / 1000 && !self.0.is_multiple_of(MICROS_PER_SECOND) => {
                write!(f, "{}s {}us", self.0 / MICROS_PER_SECOND, self.0 % MICROS_PER_SECOND)
            }
            Some((size, unit)) => write!(f, "{}{unit}", self.0 / size),
            None => write!(f, "{}us", self.0),
        }
    }
}

impl<'de> Deserialize<'de> for Duration {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Text;
        impl de::Visitor<'_> for Text {
            type Value = Duration;
            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(EXPECTED_DURATION)
            }
            fn visit_str<E: de::Error>(self, text: &str) -> Result<Duration, E> {
                text.parse().map_err(E::custom)
            }
        }
        deserializer.deserialize_str(Text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_parsed_from_common_notations() {
        for (text, seconds) in [("30s", 30), ("10M", 600), (" 1h 30m ", 5400), ("1.5h", 5400), ("8d", 691_200)] {
            assert_eq!(text.parse(), Ok(Duration::from_secs(seconds)), "{text}");
        }
        for text in ["", "10", "-5s", "soon"] {
            assert!(text.parse::<Duration>().unwrap_err().contains("with a unit"), "{text}");
        }
    }

    #[test]
    fn durations_round_trip_through_text() {
        for micros in [0, 1, 1500, 250_000, 90_000_000, 86_400_000_000, u64::MAX] {
            let duration = Duration::from_micros(micros);
            assert_eq!(duration.to_string().parse(), Ok(duration));
        }
    }
}
