//! What becomes of the scaler's plans.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// What becomes of the scaler's plans.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema, ToSchema,
)]
#[serde(rename_all = "lowercase", try_from = "String")]
#[schemars(!try_from)]
pub enum Mode {
    /// There are none.
    Off,
    /// They change nothing, and what they would have saved is reported.
    Shadow,
    /// They are followed.
    #[default]
    On,
}

impl Mode {
    /// That of a function which asks for `own`, where this is the mode for all. `Off` for all is the last word.
    pub fn for_one(self, own: Option<Self>) -> Self {
        own.filter(|_| self != Self::Off).unwrap_or(self)
    }
}

impl FromStr for Mode {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_meant = |mode: &Self| text.trim().eq_ignore_ascii_case(&mode.to_string());
        let found = [Self::Off, Self::Shadow, Self::On].into_iter().find(is_meant);
        found.ok_or_else(|| format!("expected off, shadow or on, found {text:.80?}"))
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
