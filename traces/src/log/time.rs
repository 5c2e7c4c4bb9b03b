//! Parses times and durations as logs write them. An ambiguous value is an error.

use std::fmt;
use std::str::FromStr;

use jiff::civil::DateTime;
use jiff::fmt::{rfc2822, strtime};
use jiff::{SignedDuration, Timestamp};
use preheat_core::{Duration, TimeZone};

use crate::number::{self, Notation};

/// The patterns in which the day and the month cannot be mistaken for each other.
const PATTERNS: [&str; 10] = [
    "%d/%b/%Y:%H:%M:%S%.f %z",
    "%Y-%m-%d %H:%M:%S%.f %z",
    "%Y-%m-%d %H:%M:%S%.f %:z",
    "%Y-%m-%d %H:%M:%S%.f",
    "%Y/%m/%d %H:%M:%S%.f",
    "%d.%m.%Y %H:%M:%S%.f",
    "%d-%b-%Y %H:%M:%S%.f",
    "%d %b %Y %H:%M:%S%.f",
    "%b %d, %Y %H:%M:%S%.f",
    "%b %d, %Y @ %H:%M:%S%.f",
];
const DATE_PATTERNS: [&str; 6] = ["%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d-%b-%Y", "%d %b %Y", "%b %d, %Y"];
/// The latest accepted time, which is about the year 5000.
const LATEST_MICROS: f64 = 1e17;

/// A unit of time, held as its length in microseconds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Unit(f64);

impl Unit {
    pub(super) const SECOND: Self = Self(1e6);
    pub(super) const MILLISECOND: Self = Self(1e3);
    pub(super) const NANOSECOND: Self = Self(1e-3);

    /// Infers the unit of a Unix timestamp from its size: 10¹¹ seconds are 3,000 years, and 10¹¹ milliseconds are 3.
    fn of_epoch(number: f64) -> Self {
        let larger_units = [1e11, 1e14, 1e17].iter().filter(|&&size| number >= size).count();
        Self([1e6, 1e3, 1.0, 1e-3][larger_units])
    }
}

impl fmt::Display for Unit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = ["nanoseconds", "microseconds", "milliseconds", "seconds", "minutes", "days"];
        f.write_str(names.into_iter().find(|name| name.parse() == Ok(*self)).unwrap_or_default())
    }
}

impl FromStr for Unit {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().to_lowercase().as_str() {
            "ns" | "nanos" | "nanoseconds" => Ok(Self(1e-3)),
            "us" | "µs" | "μs" | "micros" | "microseconds" => Ok(Self(1.0)),
            "ms" | "msec" | "millis" | "milliseconds" => Ok(Self(1e3)),
            "s" | "sec" | "secs" | "seconds" => Ok(Self::SECOND),
            "min" | "minutes" => Ok(Self(60e6)),
            "days" => Ok(Self(86_400e6)),
            _ => Err("expected s, ms, us or ns".into()),
        }
    }
}

/// The value of `--time-format`.
#[derive(Clone, Debug, PartialEq)]
pub enum TimeFormat {
    /// Times are numbers in this unit.
    Number(Unit),
    /// Times follow this `strftime` pattern.
    Pattern(String),
}

impl FromStr for TimeFormat {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.parse() {
            Ok(unit) => Ok(Self::Number(unit)),
            // Seconds may have a fraction without the pattern saying so.
            Err(_) if text.contains('%') && !text.contains('f') => Ok(Self::Pattern(text.replace("%S", "%S%.f"))),
            Err(_) if text.contains('%') => Ok(Self::Pattern(text.to_owned())),
            Err(_) => Err(r#"expected a pattern such as "%d/%m/%Y %H:%M:%S", or s, ms, us, ns or days"#.into()),
        }
    }
}

/// Whether a cell looks like a time of day or a Unix timestamp.
pub(super) fn is_absolute(text: &str) -> bool {
    text.contains(':') || text.bytes().take_while(u8::is_ascii_digit).count() >= 10
}

/// Parses a number in a log. Programs do not group thousands, so a comma is a decimal comma. The exception is a unit
/// below a second, where a spreadsheet may have added the comma.
fn number(text: &str, unit: Option<Unit>, notation: Notation) -> Result<Option<f64>, &'static str> {
    let is_decimal = text.contains('.') || unit.is_none_or(|unit| unit.0 >= Unit::SECOND.0);
    let plain = text.replace(',', ".").parse().ok().filter(|number: &f64| number.is_finite());
    plain
        .filter(|_| is_decimal && notation.comma_may_be_decimal)
        .map_or_else(|| number::parse(text, notation), |n| Ok(Some(n)))
}

/// Parses a time into microseconds from the clock's zero. A time without an offset is in `zone`.
pub(super) fn instant(
    text: &str,
    format: Option<&TimeFormat>,
    zone: &TimeZone,
    heading_unit: Option<Unit>,
    notation: Notation,
) -> Result<i64, String> {
    const EXPECTED: &str =
        "expected a time such as 2024-03-01T12:00:00Z, or seconds; use --time-format for other formats";
    let unit = match format {
        Some(TimeFormat::Pattern(pattern)) => {
            return by_pattern(pattern, text, zone).ok_or_else(|| format!("expected a date and time like {pattern}"));
        }
        Some(TimeFormat::Number(unit)) => Some(*unit),
        None => heading_unit,
    };
    if text.contains(':') {
        return written(text, zone).ok_or_else(|| EXPECTED.into());
    }
    // As milliseconds, fourteen digits would lie centuries ahead.
    if let Some(compact) = Some(text)
        .filter(|_| text.len() == 14 && unit.is_none())
        .and_then(|text| by_pattern("%Y%m%d%H%M%S", text, zone))
    {
        return Ok(compact);
    }
    // A spreadsheet's 1.70016E+09 has lost everything below three hours.
    if text.split_once(['e', 'E']).is_some_and(|(digits, power)| power.parse().is_ok_and(|n: usize| n >= digits.len()))
    {
        return Err("expected a time with all its digits".into());
    }
    let number = match number(text, unit, notation) {
        Err(number::AMBIGUOUS) => return Err(number::AMBIGUOUS.into()),
        parsed => parsed.ok().flatten().ok_or(EXPECTED)?,
    };
    let micros = number * unit.unwrap_or(Unit::of_epoch(number)).0;
    if micros.abs() < LATEST_MICROS { Ok(micros.round() as i64) } else { Err(EXPECTED.into()) }
}

/// The start of the day, if the text is only a date.
pub(super) fn midnight(text: &str, format: Option<&TimeFormat>, zone: &TimeZone) -> Option<i64> {
    let by = |pattern: &str| {
        let parsed = strtime::parse(pattern, text).ok().filter(|parsed| parsed.hour().is_none())?;
        in_zone(parsed.to_date().ok().filter(|date| date.year() >= 1970)?.into(), zone)
    };
    match format {
        Some(TimeFormat::Pattern(pattern)) => by(pattern),
        Some(TimeFormat::Number(_)) => None,
        None if text.len() == 8 && text.starts_with("20") && text.parse::<u32>().is_ok() => by("%Y%m%d"),
        None => DATE_PATTERNS.into_iter().find_map(by),
    }
}

fn written(text: &str, zone: &TimeZone) -> Option<i64> {
    let (text, utc) = (text.trim_matches(['[', ']']), TimeZone::default());
    let (bare, zone) = text.strip_suffix("UTC").map_or((text, zone), |bare| (bare.trim_end(), &utc));
    (text.parse::<Timestamp>().ok().map(Timestamp::as_microsecond))
        .or_else(|| in_zone(bare.parse().ok()?, zone))
        .or_else(|| PATTERNS.iter().find_map(|pattern| by_pattern(pattern, bare, zone)))
        .or_else(|| rfc2822::DateTimeParser::new().parse_timestamp(text).ok().map(Timestamp::as_microsecond))
}

fn by_pattern(pattern: &str, text: &str, zone: &TimeZone) -> Option<i64> {
    let parsed = strtime::parse(pattern, text).ok()?;
    parsed.to_timestamp().ok().map(Timestamp::as_microsecond).or_else(|| in_zone(parsed.to_datetime().ok()?, zone))
}

/// In the hour that is repeated when the clocks go back, a time is taken to be the earlier of the two.
fn in_zone(time: DateTime, zone: &TimeZone) -> Option<i64> {
    zone.to_timestamp(time).ok().map(Timestamp::as_microsecond)
}

/// Converts a Unix timestamp in any unit to microseconds.
pub(super) fn epoch_micros(number: f64) -> Option<i64> {
    Some(number * Unit::of_epoch(number).0)
        .filter(|micros| micros.abs() < LATEST_MICROS)
        .map(|micros| micros.round() as i64)
}

/// Parses a number in `unit`, or a duration that has its own unit. Returns `None` for an empty cell.
pub(super) fn duration(text: &str, unit: Option<Unit>, notation: Notation) -> Result<Option<Duration>, String> {
    let digits = text.trim_end_matches(char::is_alphabetic);
    let (digits, unit) = text[digits.len()..].parse().map_or((text, unit), |own| (digits.trim_end(), Some(own)));
    let micros = match number(digits, unit, notation) {
        Ok(None) => return Ok(None),
        Ok(Some(0.0)) => 0.0,
        Ok(Some(number)) => number * unit.ok_or("its unit is unknown: pass --duration-unit s, ms, us or ns")?.0,
        Err(expected) => {
            let written: SignedDuration = text.trim_start_matches("0 days ").parse().map_err(|_| expected)?;
            written.as_secs_f64() * 1e6
        }
    };
    if (0.0..=Duration::DAY.as_micros() as f64).contains(&micros) {
        Ok(Some(Duration::from_micros(micros.round() as u64)))
    } else {
        Err("expected a duration from zero to a day; --duration-unit sets the unit".into())
    }
}
