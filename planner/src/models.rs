//! The scaler's interface to the two networks, and the options for loading them.

use std::path::PathBuf;
use std::str::FromStr;

use preheat_core::Duration;
use schemars::JsonSchema;
use serde::Serialize;
use serde_with::DeserializeFromStr;

use crate::{Corrector, Forecaster};

/// Where the networks run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, DeserializeFromStr, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Device {
    /// Use a GPU, if there is one, for work that is large enough to gain from it.
    #[default]
    Auto,
    /// Use only the CPU.
    Cpu,
    /// Use a GPU, and fail if there is none.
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

/// The options for loading the networks.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ModelChoice {
    /// Where the networks run.
    pub device: Device,
    /// A weights file from `preheat train`, to use in place of the shipped weights.
    pub weights: Option<PathBuf>,
    /// The random seed, which makes further learning repeatable.
    pub seed: u64,
    /// Whether to load the DQN that was trained for the `dqn` policy.
    pub without_forecast: bool,
}

/// The two networks.
pub trait Models: Forecaster + Corrector {
    /// The slot length at which the calendar features were trained.
    fn trained_slot_length(&self) -> Duration;

    /// Serialises everything that is needed to resume after a restart.
    fn checkpoint(&self) -> anyhow::Result<Vec<u8>>;

    /// Whether a checkpoint was learnt from an earlier release's shipped weights, which these networks' own improve on.
    fn supersedes(&self, _checkpoint: &[u8]) -> bool {
        false
    }

    /// Resumes from a checkpoint. If this fails, the networks are unchanged.
    fn restore(&mut self, checkpoint: &[u8]) -> anyhow::Result<()>;
}
