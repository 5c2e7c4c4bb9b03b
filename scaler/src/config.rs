//! The configuration that a live scaler is started with.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;

use preheat_cluster::{Access, Cluster};
use preheat_common::http::Login;
use preheat_core::{Duration, Mode, Prices, Settings, TimeZone};
use preheat_planner::Device;
use preheat_storage::RecordingConfig;
use preheat_traces::prometheus::Queries;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The scaler's part of the config file. Functions are not included, because the scaler reads them from the database.
///
/// `preheat` reads the file and passes this struct to `preheat-ml` as JSON. It uses the environment, because other
/// users could read a database password on the command line.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ScalerConfig {
    /// The database's URL.
    pub database: String,
    /// The length of a slot.
    pub slot: Duration,
    /// The time zone in which days and weeks are counted. `None` means the machine's.
    pub time_zone: Option<TimeZone>,
    /// The device that the networks run on.
    pub device: Device,
    /// The weights to start from. `None` means the shipped weights.
    pub weights: Option<PathBuf>,
    /// The prices of instance time.
    pub prices: Prices,
    /// The initial values of the settings that can change while the scaler runs.
    pub controls: RuntimeSettings,
    /// Whether a gateway supervises the scaler. If that gateway is killed, the scaler shuts down gracefully. Any other
    /// scaler stops at once when its parent is killed.
    pub is_beside_gateway: bool,
    /// The address on which the scaler serves `/healthz`, `/metrics` and `/plans`.
    pub listen: Option<SocketAddr>,
    /// How to connect to Kubernetes.
    pub access: Access,
    /// The name of the Lease that elects a leader among several scalers.
    pub lease: Option<String>,
    /// Whether the scaler must win the Lease. If not, the Lease only names this installation, and the scaler leads
    /// without taking it.
    pub elects: bool,
    /// The Prometheus server that a sidecar reads demand from. `None` if the scaler is not a sidecar.
    pub prometheus: Option<PrometheusOptions>,
    /// How long a sidecar keeps the data that it stores.
    pub recording: RecordingConfig,
    /// The other platforms that plans are applied to, besides a Preheat gateway.
    pub floors: PlatformsConfig,
}

/// The settings that can change while a scaler runs. `preheat` sends each change to the scaler's standard input, as a
/// line of JSON.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RuntimeSettings {
    /// The mode of the functions that do not set their own.
    pub mode: Mode,
    /// The cap on the memory of all instances that are warm without a call.
    pub budget_mb: Option<u64>,
}

/// The other platforms that floors are set on, and the defaults for their services.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PlatformsConfig {
    /// The namespaces whose services are managed unless a service's label opts out.
    pub namespaces: Vec<String>,
    /// The settings that a service gets unless it overrides them.
    pub defaults: Settings,
    /// The start time to assume until a start has been measured.
    pub start_time: Duration,
    /// The options for Knative Serving, if it is used.
    pub knative: Option<KnativeOptions>,
    /// The address on which the scaler listens for KEDA, if it is used.
    pub keda: Option<SocketAddr>,
    /// The options for OpenFaaS, if it is used.
    pub openfaas: Option<OpenFaasOptions>,
}

impl ScalerConfig {
    /// The environment variable that carries this config.
    pub const VARIABLE: &str = "PREHEAT_SCALER_JOB";

    /// Returns the name that distinguishes this installation's floors from those of another installation.
    pub(crate) fn owner(&self, cluster: &Cluster) -> String {
        self.lease.as_ref().map_or("preheat".into(), |lease| format!("{}/{lease}", cluster.own_namespace()))
    }
}

/// The Knative Serving installation to set floors on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct KnativeOptions {
    /// The namespace that Knative Serving is installed in.
    pub namespace: String,
    /// Knative's version. By default it is read from the label on Knative's `config-autoscaler`.
    pub version: Option<String>,
}

impl Default for KnativeOptions {
    fn default() -> Self {
        Self { namespace: "knative-serving".into(), version: None }
    }
}

impl KnativeOptions {
    /// Parses the major and minor numbers of a version such as `1.21.2`.
    pub fn release(version: &str) -> Option<(u32, u32)> {
        let mut numbers =
            version.trim().trim_start_matches("knative-").trim_start_matches('v').split('.').map(str::parse);
        Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
    }
}

/// How to connect to OpenFaaS.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OpenFaasOptions {
    /// The URL of the OpenFaaS gateway or provider.
    pub url: String,
    /// The credentials of the OpenFaaS administrator.
    pub login: Login,
    /// The namespaces whose functions are listed. An empty list means OpenFaaS's default namespace.
    pub namespaces: Vec<String>,
}

/// The Prometheus server that demand is read from when no Preheat gateway sees the calls.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PrometheusOptions {
    /// The server's URL, without `/api/v1`.
    pub url: String,
    /// The queries that are sent to the server.
    pub queries: Queries,
    /// The longest time from the end of a call until it shows in Prometheus.
    pub lag: Duration,
    /// The credentials for the server.
    pub login: Login,
    /// The CA certificates that verify the server. `None` means the system's certificates.
    pub ca_file: Option<PathBuf>,
    /// The headers that are sent with every query.
    pub headers: BTreeMap<String, String>,
}
