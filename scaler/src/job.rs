//! What a live scaler is told when it is started.

use std::path::PathBuf;
use std::str::FromStr;

use preheat_core::{Prices, Span};
use serde::{Deserialize, Serialize};

/// Where the networks run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase", try_from = "String")]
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

/// The scaler's share of the config file. It learns of functions from the database.
///
/// `preheat` reads the file and hands this to `preheat-ml` as JSON, in the environment rather than on
/// the command line, where a database password would be public.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ScalerJob {
    /// The database's URL.
    pub database: String,
    /// The slot length.
    pub slot: Span,
    /// Where the networks run.
    pub device: Device,
    /// The weights to start from, in place of the shipped ones.
    pub weights: Option<PathBuf>,
    /// What instance time costs.
    pub prices: Prices,
    /// Whether to stop when standard input closes, as it does when the supervising gateway ends.
    pub supervised: bool,
}

impl ScalerJob {
    /// The environment variable that carries it.
    pub const VARIABLE: &str = "PREHEAT_SCALER_JOB";
}
