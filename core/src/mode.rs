//! The mode, which says whether the scaler's plans are made and followed.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::quoted;

/// Whether the scaler's plans are made and followed.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema, ToSchema,
)]
#[serde(rename_all = "lowercase", try_from = "String")]
#[schemars(!try_from)]
pub enum Mode {
    /// No plans are made.
    Off,
    /// Plans are made but not followed, and what they would have saved is reported.
    Shadow,
    /// Plans are made and followed.
    #[default]
    On,
}

impl Mode {
    /// Returns a function's effective mode, where `self` is the global mode and `own` is the function's setting. A
    /// global `Off` overrides each function's mode.
    pub fn resolve(self, own: Option<Self>) -> Self {
        own.filter(|_| self != Self::Off).unwrap_or(self)
    }
}

impl FromStr for Mode {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let matches_text = |mode: &Self| text.trim().eq_ignore_ascii_case(&mode.to_string());
        let found = [Self::Off, Self::Shadow, Self::On].into_iter().find(matches_text);
        found.ok_or_else(|| format!("expected off, shadow or on, found {}", quoted(text)))
    }
}

impl TryFrom<String> for Mode {
    type Error = String;
    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
