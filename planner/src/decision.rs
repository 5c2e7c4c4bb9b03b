//! The record of a scaling decision, with its reason and the numbers behind it.

use serde::{Deserialize, Serialize};

use crate::{Forecast, MissingHistory, TargetStatus};

/// What the scaler chose for one function and slot.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Decision {
    /// Whether the count was sent to the gateway, and why.
    pub verdict: Verdict,
    /// The number of instances to keep warm.
    pub warm: u32,
    /// The number of further instances to keep parked.
    #[serde(default)]
    pub parked: u32,
    /// The warm and parked instances together, before the DQN's correction.
    pub baseline: u32,
    /// The demand that was expected.
    pub forecast: Forecast,
    /// The price of a late call, in dollars.
    pub late_price: f64,
    /// The recent cost of idle time and late calls under the scaler's plans, in dollars.
    pub plan_score: f64,
    /// The recent cost of the same calls under keep-alive, in dollars.
    pub keep_alive_score: f64,
    /// How much more history the function needs.
    #[serde(default)]
    pub missing: MissingHistory,
    /// How the function has done against its `warm_target`, if it has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub target: Option<TargetStatus>,
    /// The limit that bounded the count, if any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub limit: Option<Limit>,
    /// The count after the DQN's correction, if the budget allowed fewer instances.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wanted: Option<u32>,
    /// Whether the decision was made in shadow mode, and so was not applied.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub shadow: bool,
    /// The latest checkpoint of the networks that decided, or `None` if they had not been checkpointed yet.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<i64>,
}

impl Decision {
    /// The warm and parked instances together.
    pub fn instances(&self) -> u32 {
        self.warm + self.parked
    }
}

/// A limit on an instance count.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Limit {
    /// The function's `min`.
    Min,
    /// The function's `max`.
    Max,
    /// An earlier count is held, because starting its instances again would cost more than keeping them.
    Held,
    /// The warm budget.
    Budget,
}

/// Why a function follows a count, or falls back to keep-alive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Verdict {
    /// The function follows the baseline.
    Forecast,
    /// The function follows the DQN's correction.
    Corrected,
    /// The function falls back because its history has too few slots, or too few slots with calls.
    TooLittleHistory,
    /// The function falls back because keep-alive would have cost less recently.
    LosingToKeepAlive,
}

impl Verdict {
    /// The name under which the verdict is stored.
    pub fn name(self) -> &'static str {
        self.into()
    }

    /// Whether a plan is published, as opposed to falling back.
    pub fn acts(self) -> bool {
        matches!(self, Self::Forecast | Self::Corrected)
    }
}
