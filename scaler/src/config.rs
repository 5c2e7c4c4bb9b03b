//! What a live scaler is told when it is started.

use std::net::SocketAddr;
use std::path::PathBuf;

use preheat_cluster::{Access, Cluster};
use preheat_core::{Duration, Mode, Prices, Settings};
use preheat_planner::Device;
use preheat_storage::Recording;
use serde::{Deserialize, Serialize};

use crate::{KnativeOptions, OpenFaasOptions, PrometheusOptions};

/// The scaler's share of the config file. It learns of functions from the database.
///
/// `preheat` reads the file and hands this to `preheat-ml` as JSON, in the environment rather than on
/// the command line, where a database password would be public.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ScalerConfig {
    /// The database's URL.
    pub database: String,
    /// The slot length.
    pub slot: Duration,
    /// Where the networks run.
    pub device: Device,
    /// The weights to start from, in place of the shipped ones.
    pub weights: Option<PathBuf>,
    /// What instance time costs.
    pub prices: Prices,
    /// As they are at its start.
    pub controls: Controls,
    /// Whether a gateway supervises it. It then stops in good order when that is killed, and otherwise at once.
    pub is_beside_gateway: bool,
    /// Where it serves `/healthz` and `/metrics`.
    pub listen: Option<SocketAddr>,
    /// How Kubernetes is reached.
    pub access: Access,
    /// The Lease that elects one of several scalers.
    pub lease: Option<String>,
    /// Otherwise the Lease only names this installation, and the scaler leads without taking it.
    pub elects: bool,
    /// Set for a sidecar.
    pub prometheus: Option<PrometheusOptions>,
    /// How long a sidecar keeps what it stores.
    pub recording: Recording,
    /// Where plans go, besides a gateway of ours.
    pub floors: Floors,
}

/// What can change while a scaler runs. `preheat` sends each change to its standard input, as a line of JSON.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Controls {
    /// For the functions that have none of their own.
    pub mode: Mode,
    /// The cap on the memory of all instances that are warm without a call.
    pub budget_mb: Option<u64>,
}

/// The other platforms, and how their services are planned for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Floors {
    /// Those in which a service is acted on unless its label says otherwise.
    pub namespaces: Vec<String>,
    /// What a service has where it says nothing.
    pub defaults: Settings,
    /// How long a start takes, until one has been measured.
    pub start_time: Duration,
    /// Knative Serving.
    pub knative: Option<KnativeOptions>,
    /// Where KEDA reaches us.
    pub keda: Option<SocketAddr>,
    /// OpenFaaS.
    pub openfaas: Option<OpenFaasOptions>,
}

impl ScalerConfig {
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
