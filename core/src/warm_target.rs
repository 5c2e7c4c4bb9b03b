//! The share of a function's calls that should not be late.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_with::SerializeDisplay;

use crate::quoted;

/// A percentage such as `99%` or `99.5%`.
#[derive(Clone, Copy, Debug, PartialEq, SerializeDisplay)]
pub struct WarmTarget {
    percent: f64,
}

impl WarmTarget {
    /// The share of calls that may be late, from 0 to 1.
    pub fn late_share(self) -> f64 {
        (100.0 - self.percent) / 100.0
    }
}

impl FromStr for WarmTarget {
    type Err = String;

    /// The percent sign is required, because `0.99` could mean either 99% or 0.99%.
    fn from_str(text: &str) -> Result<Self, String> {
        let percent = text.trim().strip_suffix('%').and_then(|number| number.trim().replace(',', ".").parse().ok());
        match percent {
            Some(percent @ 50.0..=99.99) => Ok(Self { percent }),
            Some(100.0) => Err("expected at most 99.99%; to keep an instance warm at all times, set `min`".into()),
            _ => Err(format!(r#"expected a percentage from 50% to 99.99%, such as "99%", found {}"#, quoted(text))),
        }
    }
}

impl<'de> Deserialize<'de> for WarmTarget {
    /// A bare number gets the same message as any other wrong value.
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = Value::deserialize(deserializer)?;
        value.as_str().map_or_else(|| value.to_string().parse(), str::parse).map_err(serde::de::Error::custom)
    }
}

impl fmt::Display for WarmTarget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}%", self.percent)
    }
}

impl JsonSchema for WarmTarget {
    fn schema_name() -> Cow<'static, str> {
        "WarmTarget".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "string", "examples": ["99%", "99.5%"] })
    }
}

#[test]
fn a_target_is_a_percentage_with_its_sign() {
    for text in ["99.5%", " 99,5 % "] {
        let target: WarmTarget = text.parse().unwrap();
        assert_eq!((target.to_string().as_str(), target.late_share()), ("99.5%", 0.005));
    }
    for text in ["0.99", "99", "0.99%", "101%", "nan%", ""] {
        assert!(text.parse::<WarmTarget>().unwrap_err().contains("from 50% to 99.99%"), "{text}");
    }
    assert!("100%".parse::<WarmTarget>().unwrap_err().contains("`min`"));
    assert!(serde_json::from_str::<WarmTarget>("0.99").unwrap_err().to_string().contains(r#"such as "99%""#));
}
