//! Function specifications, which come from the config file, the API or a cluster.

use std::sync::Arc;

use preheat_backends::{DockerOptions, Runtime};
use preheat_core::Settings;
use preheat_gateway::{GatewayConfig, HttpConfig, Protocol};

/// The parts of the config file that can change while the gateway runs.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ServingConfig {
    /// The functions in the config file.
    pub functions: Vec<FunctionSpec>,
    /// The pool settings that a deployed function gets unless its labels or annotations override them.
    pub default_settings: Settings,
    /// The HTTP settings that a deployed function gets unless its annotations override them.
    pub default_http: HttpConfig,
    /// The gateway's own settings.
    pub rules: GatewayConfig,
    /// How Docker is used.
    pub docker: DockerOptions,
    /// Whether containers with `com.preheat.*` labels are functions.
    pub discovers_containers: bool,
}

/// The specification of a function.
#[derive(Clone, Debug, PartialEq)]
pub struct FunctionSpec {
    /// The function's name.
    pub name: Arc<str>,
    /// The settings of the function's pool.
    pub settings: Settings,
    /// How calls are routed and forwarded to the function.
    pub http: Arc<HttpConfig>,
    /// How the function's instances are run.
    pub runtime: Runtime,
    /// The function's version. Changing it replaces the instances, as changing `runtime` does.
    pub release: String,
}

impl FunctionSpec {
    /// Fits the settings to a runtime that is always one instance.
    pub fn limit_to_one_instance(settings: &mut Settings) {
        (settings.min, settings.min_awake, settings.max) = (settings.min.min(1), 0, 1);
        (settings.target_rps, settings.target_concurrency) = (None, None);
    }

    /// Returns the fields that need a new backend when they change.
    pub(crate) fn version(&self) -> (&Runtime, &str, Option<Protocol>, Option<&str>) {
        let protocol = matches!(self.runtime, Runtime::Pods(_)).then_some(self.http.protocol);
        (&self.runtime, &self.release, protocol, self.settings.device.as_deref())
    }
}
