//! Each decision with its reason and the numbers behind it.

use serde::{Deserialize, Serialize};

use crate::{Forecast, MissingHistory};

/// What the scaler chose for one function and slot.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Decision {
    /// Whether the count was sent to the gateway, and why.
    pub verdict: Verdict,
    /// Instances to have warm.
    pub warm: u32,
    /// The count before the DQN's correction.
    pub baseline: u32,
    /// The demand that was expected.
    pub forecast: Forecast,
    /// The dollars that a late call was priced at.
    pub late_price: f64,
    /// Recent dollars of idle time and lateness under the scaler's counts.
    pub plan_score: f64,
    /// The same for keep-alive, on the same calls.
    pub keep_alive_score: f64,
    /// What the history lacks.
    #[serde(default)]
    pub missing: MissingHistory,
    /// The bound that the count was at.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub limit: Option<Limit>,
    /// The count after the DQN's correction, where the budget allowed less.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wanted: Option<u32>,
    /// Whether it was only for show.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub shadow: bool,
    /// The last checkpoint of the networks that decided. Before the first, they had their starting weights.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<i64>,
}

/// A bound on a count.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Limit {
    /// The function's `min`.
    Min,
    /// Its `max`.
    Max,
    /// An earlier count is held, so that the pool does not go back and forth.
    Held,
    /// The warm budget.
    Budget,
}

/// Why a function follows a count, or falls back to keep-alive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    /// It follows the baseline.
    Forecast,
    /// It follows the DQN's correction.
    Corrected,
    /// It falls back: too few slots, or too few with calls, have been seen.
    TooLittleHistory,
    /// It falls back: keep-alive would have cost less lately.
    LosingToKeepAlive,
}

impl Verdict {
    /// The name that it is stored under.
    pub fn name(self) -> &'static str {
        match self {
            Self::Forecast => "forecast",
            Self::Corrected => "corrected",
            Self::TooLittleHistory => "too-little-history",
            Self::LosingToKeepAlive => "losing-to-keep-alive",
        }
    }

    /// Whether a plan is published, as opposed to falling back.
    pub fn acts(self) -> bool {
        matches!(self, Self::Forecast | Self::Corrected)
    }
}
