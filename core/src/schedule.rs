//! Minimum instance counts for certain hours, in the local time of a named time zone.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use jiff::civil::Date;
use jiff::{SignedDuration, ToSpan};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;
use serde_with::SerializeDisplay;

use crate::{Duration, Time, TimeZone, quoted};

const MAX_WINDOWS: usize = 32;
const DAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];
const MINUTES_PER_DAY: u16 = 24 * 60;

/// A list of windows such as `Mon-Fri 06:00-22:00 Europe/Berlin min=2`, separated by `;`. It is cheap to clone.
#[derive(Clone, Debug, PartialEq, SerializeDisplay, Deserialize)]
#[serde(try_from = "RawSchedule")]
pub struct Schedule {
    windows: Arc<[Window]>,
    /// How far the calendar is ahead of the pool's clock. It is zero except in a replay.
    shift: Duration,
}

#[derive(Debug, PartialEq)]
struct Window {
    text: String,
    /// The weekdays on which the window opens, starting with Monday.
    days: [bool; 7],
    /// The opening time, in minutes after midnight. If `closes` is not later, the window closes on the next day.
    opens: u16,
    closes: u16,
    zone: TimeZone,
    min: u32,
}

impl Schedule {
    /// Returns the floor at `now`, and the time at which it may next change. Each window opens early by `lead`.
    pub fn floor(&self, now: Time, lead: Duration) -> (u32, Time) {
        let (now, mut floor, mut changes) = (now + self.shift, 0, Time::NEVER);
        for window in self.windows.iter() {
            let today = window.zone.to_datetime(now.into()).date();
            for (opens, closes) in (-1..=8).filter_map(|days| window.on(today.checked_add(days.days()).ok()?)) {
                if now < opens - lead {
                    changes = changes.min(opens - lead);
                } else if now < closes {
                    (floor, changes) = (floor.max(window.min), changes.min(closes));
                }
            }
        }
        (floor, if changes == Time::NEVER { changes } else { changes - self.shift })
    }

    /// The same schedule for a pool whose clock reads zero at `start`.
    pub fn starting_at(self, start: Time) -> Self {
        Self { shift: start - Time::ZERO, ..self }
    }

    /// How early a window must open for instances that usually take this long to start.
    pub fn lead(start_time: Duration) -> Duration {
        start_time * 3 / 2 + Duration::SECOND * 2
    }

    pub(crate) fn highest(&self) -> u32 {
        self.windows.iter().map(|window| window.min).max().unwrap_or(0)
    }
}

impl Window {
    fn on(&self, date: Date) -> Option<(Time, Time)> {
        let at = |minutes: u16| {
            let local_time = date.at(0, 0, 0, 0).checked_add(SignedDuration::from_mins(minutes.into())).ok()?;
            self.zone.to_timestamp(local_time).ok().map(Time::from)
        };
        let closes = if self.closes > self.opens { self.closes } else { self.closes + MINUTES_PER_DAY };
        let length = Duration::MINUTE * (closes - self.opens).into();
        let (opens, closes) =
            at(self.opens).zip(at(closes)).filter(|_| self.days[date.weekday().to_monday_zero_offset() as usize])?;
        // A daylight saving change can move the window's opening past its end.
        Some((opens, if closes > opens { closes } else { opens + length }))
    }

    fn parse(text: &str) -> Result<Self, String> {
        const EXPECTED: &str = r#"expected a window such as "Mon-Fri 06:00-22:00 Europe/Berlin min=2""#;
        let words = Vec::from_iter(text.split_whitespace());
        let [days @ .., hours, zone, min] = &words[..] else {
            return Err(format!("{EXPECTED}, found {}", quoted(text)));
        };
        let min = min.to_ascii_lowercase().strip_prefix("min=").and_then(|min| min.parse().ok());
        let min = min.ok_or_else(|| format!("{EXPECTED}, found {}", quoted(text)))?;
        let zone = zone.parse()?;
        let (opens, closes) = (hours.split_once(['-', '–']))
            .and_then(|(opens, closes)| minutes(opens).filter(|opens| *opens < MINUTES_PER_DAY).zip(minutes(closes)))
            .ok_or_else(|| format!("expected hours such as 06:00-22:00, found {}", quoted(hours)))?;
        if opens == closes {
            return Err(format!("the window {hours} is empty; a whole day is 00:00-24:00"));
        }
        let days = if days.is_empty() { [true; 7] } else { weekdays(&days.concat())? };
        Ok(Self { text: words.join(" "), days, opens, closes, zone, min })
    }
}

fn minutes(text: &str) -> Option<u16> {
    let (hour, minute) = text.split_once(':').filter(|(_, minute)| minute.len() == 2)?;
    let [hour, minute] = [hour, minute].map(|part| part.parse::<u8>().ok().map(u16::from));
    Some(hour? * 60 + minute.filter(|minute| *minute < 60)?).filter(|minutes| *minutes <= MINUTES_PER_DAY)
}

fn weekdays(text: &str) -> Result<[bool; 7], String> {
    let day = |name: &str| {
        let found = DAYS.iter().position(|day| name.len() >= 3 && day.starts_with(&name.to_ascii_lowercase()));
        found.ok_or_else(|| format!("expected days such as Mon-Fri or Sat,Sun, found {}", quoted(text)))
    };
    let mut days = [false; 7];
    for range in text.split(',') {
        let (first, last) = range.split_once(['-', '–']).unwrap_or((range, range));
        let (first, last) = (day(first)?, day(last)?);
        (first..=first + (last + 7 - first) % 7).for_each(|day| days[day % 7] = true);
    }
    Ok(days)
}

impl FromStr for Schedule {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let windows = Vec::from_iter(text.split([';', '\n']).map(str::trim).filter(|window| !window.is_empty()));
        if windows.len() > MAX_WINDOWS {
            return Err(format!("expected at most {MAX_WINDOWS} windows"));
        }
        Ok(Self { windows: windows.into_iter().map(Window::parse).collect::<Result<_, _>>()?, shift: Duration::ZERO })
    }
}

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Vec::from_iter(self.windows.iter().map(|window| window.text.as_str())).join("; "))
    }
}

#[derive(Deserialize)]
#[serde(untagged, expecting = r#"expected windows such as ["Mon-Fri 06:00-22:00 Europe/Berlin min=2"]"#)]
enum RawSchedule {
    Text(String),
    List(Vec<String>),
}

impl TryFrom<RawSchedule> for Schedule {
    type Error = String;

    fn try_from(raw: RawSchedule) -> Result<Self, String> {
        match raw {
            RawSchedule::Text(text) => text.parse(),
            RawSchedule::List(windows) => windows.join(";").parse(),
        }
    }
}

impl JsonSchema for Schedule {
    fn schema_name() -> Cow<'static, str> {
        "Schedule".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let examples = ["Mon-Fri 06:00-22:00 Europe/Berlin min=2"];
        json_schema!({ "type": ["string", "array"], "items": { "type": "string" }, "examples": examples })
    }
}
