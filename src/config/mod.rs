//! Reads the config file. Errors name the file, the line, the key and what was expected.

mod environment;
mod function;
mod memory;
mod placer;
mod platforms;
mod served;
mod source;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::num::NonZeroU64;
use std::path::{Path, PathBuf};

use anyhow::Result;
use preheat_console::{ClusterOptions, Inspector, ServingConfig};
use preheat_core::{Duration, Mode, Prices, Slots, TimeZone, plural};
use preheat_gateway::{AsyncConfig, CertificateFiles, Limits};
use preheat_placer::PlacerConfig;
use preheat_planner::Device;
use preheat_scaler::{KnativeOptions, RuntimeSettings, ScalerConfig};
use preheat_storage::{Database, RecordingConfig, Store};
use schemars::JsonSchema;
use serde::Deserialize;

use self::function::FunctionTable;
use self::memory::MemoryLimitKey;
use self::placer::PlacerTable;
use self::platforms::{FloorsTable, KedaTable, KubernetesTable, OpenFaasTable, PrometheusTable};
use self::served::DockerTable;
use self::source::Source;
use crate::state_location;

/// The settings that are fixed until a restart, and `controls`, which a reload can change.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Config {
    pub(crate) listen: SocketAddr,
    pub(crate) tls_listen: Option<SocketAddr>,
    pub(crate) admin_listen: Option<SocketAddr>,
    log_format: LogFormat,
    pub(crate) controls: RuntimeSettings,
    pub(crate) state_folder: PathBuf,
    pub(crate) database: Database,
    pub(crate) defaults: state_location::Defaults,
    pub(crate) recording: RecordingConfig,
    pub(crate) slots: Slots,
    pub(crate) cluster: Option<ClusterOptions>,
    pub(crate) placer: PlacerConfig,
    /// Whether the file has a `[placer]` table.
    pub(crate) has_placer: bool,
    scaler: ScalerConfig,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(title = "preheat.toml")]
struct File {
    listen: Option<String>,
    admin_listen: Option<String>,
    log_format: LogFormat,
    access_log: Option<PathBuf>,
    time_zone: Option<TimeZone>,
    warm_budget_mb: Option<NonZeroU64>,
    memory_limit_mb: Option<MemoryLimitKey>,
    database: Option<String>,
    state_folder: Option<PathBuf>,
    trusted_proxies: Vec<String>,
    tls: Option<TlsTable>,
    limits: Limits,
    r#async: AsyncConfig,
    docker: DockerTable,
    recording: RecordingConfig,
    scaler: ScalerTable,
    placer: Option<PlacerTable>,
    kubernetes: Option<KubernetesTable>,
    prometheus: Option<PrometheusTable>,
    floors: FloorsTable,
    knative: Option<KnativeOptions>,
    keda: Option<KedaTable>,
    openfaas: Option<OpenFaasTable>,
    defaults: FunctionTable,
    functions: BTreeMap<String, FunctionTable>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
struct ScalerTable {
    slot: Option<Duration>,
    device: Device,
    weights: Option<PathBuf>,
    idle_price: Option<f64>,
    busy_price: Option<f64>,
    mode: Mode,
    listen: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum LogFormat {
    #[default]
    Text,
    Json,
}

/// The JSON Schema of the file.
pub(crate) fn schema() -> serde_json::Value {
    schemars::generate::SchemaSettings::draft07().into_generator().into_root_schema_for::<File>().into()
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table")]
struct TlsTable {
    listen: String,
    certificates: Vec<CertificateFiles>,
}

impl Config {
    /// Reads the config file. Relative paths in it are resolved against its folder, not the working directory.
    pub(crate) fn read(path: &Path) -> Result<Self> {
        let source = Source::read(path)?;
        Self::new(&source.parse()?, &source)
    }

    /// Reads only the keys that say where the gateway and its password are. A command can then still reach a running
    /// gateway while the rest of the file is broken.
    pub(crate) fn read_whereabouts(path: &Path) -> Result<Self> {
        Self::read(path).or_else(|error| {
            let source = Source::read(path)?.with_only(&["listen", "database", "state_folder"]);
            source.parse().and_then(|file| Self::new(&file, &source)).or(Err(error))
        })
    }

    /// Reads the config, and checks the credential files that only the scaler uses.
    pub(crate) fn read_for_scaler(path: &Path) -> Result<Self> {
        let source = Source::read(path)?;
        let config = Self::new(&source.parse()?, &source)?;
        platforms::check_logins(config.scaler.prometheus.as_ref(), &config.scaler.floors, &source)?;
        Ok(config)
    }

    /// Reads the config, together with the functions and rules that the gateway serves.
    pub(crate) fn read_for_gateway(path: &Path) -> Result<(Self, ServingConfig)> {
        let source = Source::read(path)?;
        let file: File = source.parse()?;
        if file.prometheus.is_some() {
            return Err(source.error(
                &["prometheus"],
                "this table configures a sidecar, which has no gateway: run `preheat scaler`",
            ));
        }
        let (config, served) = (Self::new(&file, &source)?, served::configured(&file, &source)?);
        if config.has_default_state_in(source.folder()) {
            served::check_directories_are_chosen(&file, &served, &config.state_folder, &source)?;
        }
        Ok((config, served))
    }

    /// Validates everything that the gateway or the scaler would read. Also returns what the gateway serves, or `None`
    /// for a sidecar.
    pub(crate) fn check(path: &Path) -> Result<(Self, Option<ServingConfig>)> {
        let config = Self::read_for_scaler(path)?;
        let served = if config.is_sidecar() { None } else { Some(Self::read_for_gateway(path)?.1) };
        Ok((config, served))
    }

    fn new(file: &File, source: &Source) -> Result<Self> {
        memory::check_not_in_cluster(file, source)?;
        let folder = source.folder();
        let listen = source.address(file.listen.as_deref().unwrap_or("127.0.0.1:8080"), &["listen"])?;
        let tls_listen = file.tls.as_ref().map(|tls| source.address(&tls.listen, &["tls", "listen"])).transpose()?;
        let defaults = state_location::Defaults {
            config: state_location::config_identity(source.path()),
            for_folder: file.state_folder.is_none(),
            for_database: file.database.is_none(),
        };
        let named = file.database.as_ref().map(|text| Database::parse(text, folder)).transpose();
        let named = named.map_err(|expected| source.error(&["database"], expected))?;
        let state_folder = match &file.state_folder {
            Some(own) => folder.join(own),
            None => state_location::default_folder(&defaults.config, named.as_ref()),
        };
        let database = named.unwrap_or_else(|| Database::Sqlite(state_folder.join(state_location::DATABASE_FILE)));
        if let Some(path) = database.path().filter(|_| !defaults.for_database)
            && let Some(missing) = path.parent().filter(|folder| !folder.is_dir())
        {
            return Err(
                source.error(&["database"], format_args!("expected a folder that exists, found {}", missing.display()))
            );
        }

        let slot = file.scaler.slot.unwrap_or(Duration::MINUTE);
        if !(Duration::SECOND..=Duration::MINUTE * 60).contains(&slot) || slot.as_secs_f64().fract() != 0.0 {
            return Err(
                source.error(&["scaler", "slot"], format_args!("expected whole seconds from 1s to 1h, found {slot}"))
            );
        }
        let price = |key: &str, given: Option<f64>, default: f64| {
            let price = Some(given.unwrap_or(default)).filter(|price| price.is_finite() && *price >= 0.0);
            price.ok_or_else(|| source.error(&["scaler", key], "expected dollars per GB-second, 0 or more"))
        };
        let prices = Prices {
            idle: price("idle_price", file.scaler.idle_price, Prices::default().idle)?,
            busy: price("busy_price", file.scaler.busy_price, Prices::default().busy)?,
        };

        let weights = file.scaler.weights.as_ref().map(|weights| folder.join(weights));
        if let Some(missing) = weights.as_ref().filter(|weights| !weights.is_file()) {
            let expected =
                format_args!("expected weights from `preheat train`, found no file at {}", missing.display());
            return Err(source.error(&["scaler", "weights"], expected));
        }

        let (recording, slots) = (file.recording.clone(), Slots { length: slot });
        let cluster = file.kubernetes.as_ref().map(|table| table.options(source)).transpose()?;
        let is_shared = cluster.as_ref().is_some_and(|cluster| cluster.gateways.is_some());
        if is_shared && listen.ip().is_loopback() {
            return Err(source
                .error(&["listen"], r#"expected an address that other gateways can reach, such as "0.0.0.0:8080""#));
        }
        let scaler = ScalerConfig {
            database: database.expose(),
            slot,
            time_zone: file.time_zone.clone(),
            device: file.scaler.device,
            weights,
            prices,
            controls: RuntimeSettings::default(),
            is_beside_gateway: false,
            listen: file.scaler.listen.as_ref().map(|text| source.address(text, &["scaler", "listen"])).transpose()?,
            access: cluster.as_ref().map(|cluster| cluster.access.clone()).unwrap_or_default(),
            lease: file.kubernetes.as_ref().and_then(|table| table.lease.clone()),
            elects: file.kubernetes.as_ref().and_then(|table| table.elect).unwrap_or(true),
            prometheus: file.prometheus.as_ref().map(|table| table.options(source)).transpose()?,
            recording: recording.clone(),
            floors: platforms::floors(file, source)?,
        };
        let placer = file.placer.as_ref().unwrap_or(&PlacerTable::default()).config(scaler.access.clone(), source)?;
        Ok(Self {
            listen,
            tls_listen,
            admin_listen: file.admin_listen.as_ref().map(|text| source.address(text, &["admin_listen"])).transpose()?,
            log_format: file.log_format,
            controls: RuntimeSettings { mode: file.scaler.mode, budget_mb: file.warm_budget_mb.map(u64::from) },
            state_folder,
            database,
            defaults,
            recording,
            slots,
            cluster,
            placer,
            has_placer: file.placer.is_some(),
            scaler,
        })
    }

    fn has_default_state_in(&self, folder: &Path) -> bool {
        self.defaults.for_folder && state_location::is_within(&self.state_folder, folder)
    }

    pub(crate) fn is_sidecar(&self) -> bool {
        self.scaler.prometheus.is_some()
    }

    /// Whether several gateways share this config and discover each other through Kubernetes.
    pub(crate) fn has_peers(&self) -> bool {
        self.cluster.as_ref().is_some_and(|cluster| cluster.gateways.is_some())
    }

    pub(crate) fn logs_json(&self) -> bool {
        self.log_format == LogFormat::Json
    }

    pub(crate) fn scaler_config(&self, is_beside_gateway: bool) -> ScalerConfig {
        ScalerConfig { is_beside_gateway, controls: self.controls, ..self.scaler.clone() }
    }

    pub(crate) fn inspector(&self, store: Store) -> Inspector {
        let time_zone = self.scaler.time_zone.clone().unwrap_or_else(TimeZone::of_this_machine);
        Inspector {
            store,
            slots: self.slots,
            time_zone,
            idle_price: self.scaler.prices.idle,
            is_sidecar: self.is_sidecar(),
            controls: self.controls,
        }
    }
}

/// Says what a config serves. The file alone does not tell how many containers have labels.
pub(crate) fn describe_functions(count: usize, discovers_containers: bool) -> String {
    match (count, discovers_containers) {
        (_, false) => plural(count, "function"),
        (0, true) => "the functions that containers' labels define".into(),
        (_, true) => format!("{} and those that containers' labels define", plural(count, "function")),
    }
}

/// Whether the config file is readable and contains no keys.
pub(crate) fn is_empty(path: &Path) -> bool {
    Source::read(path).is_ok_and(|source| source.is_empty())
}
