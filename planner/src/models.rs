//! The two networks as the scaler knows them, and how they are chosen.

use std::path::PathBuf;
use std::str::FromStr;

use preheat_core::Duration;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Corrector, Forecaster};

/// Where the networks run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase", try_from = "String")]
#[schemars(!try_from)]
pub enum Device {
    /// A GPU where there is one.
    #[default]
    Auto,
    /// Never a GPU.
    Cpu,
    /// A GPU, or an error.
    Cuda,
}

impl FromStr for Device {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().to_ascii_lowercase().as_str() {
            "auto" => Ok(Self::Auto),
            "cpu" => Ok(Self::Cpu),
            "cuda" => Ok(Self::Cuda),
            _ => Err(format!("expected auto, cpu or cuda, found {text:?}")),
        }
    }
}

impl TryFrom<String> for Device {
    type Error = String;
    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

/// Which networks are wanted.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ModelChoice {
    /// Where they run.
    pub device: Device,
    /// A file of `preheat train`, in place of the shipped weights.
    pub weights: Option<PathBuf>,
    /// Fixes all further learning.
    pub seed: u64,
    /// Takes the DQN that was trained for the `dqn` policy.
    pub without_forecast: bool,
}

/// The two networks.
pub trait Models: Forecaster + Corrector {
    /// The slot length whose calendar the forecaster has learnt.
    fn calendar_slot(&self) -> Duration;

    /// Everything needed to carry on after a restart.
    fn checkpoint(&self) -> anyhow::Result<Vec<u8>>;

    /// Carries on from a checkpoint. On an error nothing has changed.
    fn restore(&mut self, checkpoint: &[u8]) -> anyhow::Result<()>;
}
