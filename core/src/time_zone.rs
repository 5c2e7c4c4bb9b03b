//! The time zone in which people's days and weeks are counted.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde_with::{DeserializeFromStr, SerializeDisplay};

use crate::quoted;

/// A time zone of the IANA database, such as `Europe/Berlin`. The default is UTC.
#[derive(Clone, Debug, PartialEq, Eq, derive_more::Deref, SerializeDisplay, DeserializeFromStr)]
pub struct TimeZone(jiff::tz::TimeZone);

impl TimeZone {
    /// The zone that this machine is set to, or UTC if it has none.
    pub fn of_this_machine() -> Self {
        jiff::tz::TimeZone::try_system().map_or_else(|_| Self::default(), Self)
    }
}

impl Default for TimeZone {
    fn default() -> Self {
        Self(jiff::tz::TimeZone::UTC)
    }
}

impl FromStr for TimeZone {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let zone = jiff::tz::TimeZone::get(text.trim()).ok().filter(|zone| !zone.is_unknown());
        zone.map(Self)
            .ok_or_else(|| format!("expected a time zone such as Europe/Berlin or UTC, found {}", quoted(text)))
    }
}

impl fmt::Display for TimeZone {
    /// Only a machine's own zone can lack a name, which happens if `/etc/localtime` is not a link.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.iana_name().unwrap_or("local time"))
    }
}

impl JsonSchema for TimeZone {
    fn schema_name() -> Cow<'static, str> {
        "TimeZone".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "string", "examples": ["Europe/Berlin", "UTC"] })
    }
}
