//! What a live scaler is told when it is started.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::str::FromStr;

use preheat_cluster::{Access, Cluster};
use preheat_core::{Prices, Settings, Span};
use preheat_storage::Recording;
use serde::{Deserialize, Serialize};

use crate::{KnativeOptions, OpenFaasOptions, PrometheusOptions};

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
    /// Where it serves `/healthz` and `/metrics`.
    pub listen: Option<SocketAddr>,
    /// How Kubernetes is reached.
    pub access: Access,
    /// The Lease that elects one of several scalers.
    pub lease: Option<String>,
    /// Set for a sidecar.
    pub prometheus: Option<PrometheusOptions>,
    /// How long a sidecar keeps what it stores.
    pub recording: Recording,
    /// Where plans go, besides a gateway of ours.
    pub floors: Floors,
}

/// The other platforms, and how their services are planned for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Floors {
    /// Otherwise no plan is followed, and every floor is taken away.
    pub is_on: bool,
    /// Those in which a service is acted on unless its label says otherwise.
    pub namespaces: Vec<String>,
    /// What a service has where it says nothing.
    pub defaults: Settings,
    /// How long a start takes, until one has been measured.
    pub start_time: Span,
    /// Knative Serving.
    pub knative: Option<KnativeOptions>,
    /// Where KEDA reaches us.
    pub keda: Option<SocketAddr>,
    /// OpenFaaS.
    pub openfaas: Option<OpenFaasOptions>,
}

impl ScalerJob {
    /// The environment variable that carries it.
    pub const VARIABLE: &str = "PREHEAT_SCALER_JOB";

    /// Nothing if it has no use for Kubernetes.
    pub(crate) fn cluster(&self) -> Option<&Access> {
        (self.lease.is_some() || self.floors.knative.is_some()).then_some(&self.access)
    }

    /// Tells the floors of this installation from those of another.
    pub(crate) fn owner(&self, cluster: &Cluster) -> String {
        self.lease.as_ref().map_or("preheat".into(), |lease| format!("{}/{lease}", cluster.own_namespace()))
    }
}
