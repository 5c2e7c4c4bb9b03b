//! Functions as they are asked for, by the config file, the API or a cluster.

use std::sync::Arc;

use preheat_backends::{DockerOptions, Runtime};
use preheat_core::Settings;
use preheat_gateway::{GatewayConfig, HttpConfig, Protocol};

/// What the config file says, of all that can change while the gateway runs.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Configured {
    /// Its functions.
    pub functions: Vec<FunctionSpec>,
    /// What a deployed function has where its labels say nothing.
    pub default_settings: Settings,
    /// Likewise.
    pub default_http: HttpConfig,
    /// The gateway's own settings.
    pub rules: GatewayConfig,
    /// How Docker is used.
    pub docker: DockerOptions,
}

/// A function as it is asked for.
#[derive(Clone, Debug, PartialEq)]
pub struct FunctionSpec {
    /// Its name.
    pub name: Arc<str>,
    /// How its pool behaves.
    pub settings: Settings,
    /// How its calls get to it.
    pub http: Arc<HttpConfig>,
    /// What its instances are.
    pub runtime: Runtime,
    /// A change of this replaces its instances, as one of its runtime does.
    pub release: String,
}

impl FunctionSpec {
    /// What a backend is made for.
    pub(crate) fn version(&self) -> (&Runtime, &str, Option<Protocol>) {
        (&self.runtime, &self.release, matches!(self.runtime, Runtime::Pods(_)).then_some(self.http.protocol))
    }
}
