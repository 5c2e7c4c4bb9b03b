//! Parses an OpenFaaS deployment request and converts it to a [`FunctionSpec`].

mod labels;
mod quantity;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;

use preheat_backends::{Image, Runtime, Secret};
use preheat_cluster::is_dns_label;
use preheat_core::{Duration, Settings, Time, quoted};
use preheat_gateway::{HttpConfig, NAMESPACE};
use serde::{Deserialize, Deserializer, Serialize};
use utoipa::ToSchema;

use crate::error::{Error, Result};
use crate::{FunctionSpec, ServingConfig};

pub(crate) use self::labels::{set, set_with_routes};

const WATCHDOG_PORT: u16 = 8080;
/// Fields that other platforms use to give a container access to its host. They are rejected, because ignoring them
/// would hide that the access was not granted.
const FORBIDDEN: [&str; 12] = [
    "command",
    "args",
    "entrypoint",
    "volumes",
    "mounts",
    "binds",
    "privileged",
    "capabilities",
    "capadd",
    "devices",
    "hostconfig",
    "securitycontext",
];

/// OpenFaaS's `FunctionDeployment`.
// It is stored as JSON, so new fields need defaults.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Deployment {
    #[schema(required)]
    pub(crate) service: String,
    #[schema(required)]
    pub(crate) image: String,
    #[serde(deserialize_with = "or_default")]
    namespace: String,
    #[serde(deserialize_with = "or_default")]
    env_process: String,
    #[serde(deserialize_with = "or_default")]
    env_vars: BTreeMap<String, String>,
    #[serde(deserialize_with = "or_default")]
    pub(crate) constraints: Vec<String>,
    #[serde(deserialize_with = "or_default")]
    pub(crate) secrets: Vec<String>,
    #[serde(deserialize_with = "or_default")]
    labels: BTreeMap<String, String>,
    #[serde(deserialize_with = "or_default")]
    annotations: BTreeMap<String, String>,
    #[schema(value_type = Option<BTreeMap<String, String>>)]
    limits: Option<Resources>,
    #[schema(value_type = Option<BTreeMap<String, String>>)]
    requests: Option<Resources>,
    #[serde(deserialize_with = "or_default")]
    read_only_root_filesystem: bool,
}

/// Resource quantities, keyed by `memory` and `cpu`.
type Resources = BTreeMap<String, String>;

/// Go writes an empty map or list as `null`.
fn or_default<'de, D: Deserializer<'de>, T: Default + Deserialize<'de>>(from: D) -> std::result::Result<T, D::Error> {
    Ok(Option::deserialize(from)?.unwrap_or_default())
}

pub(crate) fn check_namespace(namespace: &str) -> Result<()> {
    if namespace.is_empty() || namespace == NAMESPACE {
        return Ok(());
    }
    Err(Error::Invalid(format!("the only namespace is {NAMESPACE}, not {}", quoted(namespace))))
}

/// The secrets by name. The value is `None` if it cannot be decrypted.
pub(crate) type Secrets = BTreeMap<String, Option<Secret>>;

pub(crate) struct DeployedFunction {
    pub(crate) deployment: Deployment,
    pub(crate) created: Time,
    pub(crate) deployed: Time,
    /// The request of the version to roll back to, as JSON, and when that was deployed.
    pub(crate) previous: Option<(String, Time)>,
}

impl DeployedFunction {
    /// This version, as a later one remembers it.
    pub(crate) fn as_previous(&self) -> (String, Time) {
        (serde_json::json!(self.deployment).to_string(), self.deployed)
    }
}

/// Whether the object must already exist (an update) or must not (a creation).
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum WriteMode {
    Update,
    Create,
}

impl Deployment {
    pub(crate) fn parse(fields: serde_json::Map<String, serde_json::Value>) -> Result<Self> {
        let is_forbidden = |field: &&String| FORBIDDEN.contains(&&*field.to_ascii_lowercase().replace('_', ""));
        if let Some(field) = fields.keys().find(is_forbidden) {
            return Err(Error::Invalid(format!("`{field}` cannot be set over the API; use the config file")));
        }
        let deployment: Self = serde_path_to_error::deserialize(serde_json::Value::from(fields))
            .map_err(|error| Error::Invalid(format!("`{}`: {}", error.path(), error.inner())))?;
        check_namespace(&deployment.namespace)?;
        let name = &deployment.service;
        if !is_dns_label(name) {
            let expected = "1 to 63 lower-case letters, digits or `-`, with no `-` at either end";
            return Err(Error::Invalid(format!("`service`: expected {expected}, found {}", quoted(name))));
        }
        // Only a new request is rejected for invalid retry annotations. `to_spec` ignores them, so that a stored
        // deployment still loads.
        labels::parse_retry(&deployment.annotations).1.map_or(Ok(deployment), Err)
    }

    pub(crate) fn to_spec(
        &self,
        configured: &ServingConfig,
        secrets: &Secrets,
        deployed: Time,
    ) -> Result<FunctionSpec> {
        let image = self.image(secrets)?;
        let mut settings = configured.default_settings.clone();
        let (retry, _) = labels::parse_retry(&self.annotations);
        let mut http = HttpConfig { openfaas_headers: true, retry, ..configured.default_http.clone() };
        let requested = quantity::megabytes(self.requests.as_ref(), "requests")?;
        settings.memory_mb = image.memory_mb.or(requested).or(settings.memory_mb);
        self.apply_watchdog_variables(&mut settings, &mut http)?;
        labels::apply_scale_labels(&self.labels, &mut settings)?;
        labels::apply_annotations(&self.annotations, &mut settings, &mut http)?;
        settings.check().map_err(|(key, expected)| Error::Invalid(format!("the setting `{key}`: {expected}")))?;
        Ok(FunctionSpec {
            name: self.service.as_str().into(),
            settings,
            http: Arc::new(http),
            runtime: Runtime::Image(Arc::new(image)),
            release: deployed.as_micros().to_string(),
        })
    }

    /// Returns the requested memory in megabytes and CPU in millicores.
    pub(crate) fn requested(&self) -> Result<(Option<u32>, Option<u32>)> {
        Ok((
            quantity::megabytes(self.requests.as_ref(), "requests")?,
            quantity::millicpus(self.requests.as_ref(), "requests")?,
        ))
    }

    fn image(&self, secrets: &Secrets) -> Result<Image> {
        let name = self.image.parse().map_err(|expected| Error::Invalid(format!("`image`: {expected}")))?;
        let mut env = self.env_vars.clone();
        env.extend(Some(("fprocess".into(), self.env_process.clone())).filter(|_| !self.env_process.is_empty()));
        if let Some((name, _)) =
            env.iter().find(|(name, value)| name.is_empty() || name.contains(['=', '\0']) || value.contains('\0'))
        {
            return Err(Error::Invalid(format!(
                "`envVars`: {} is empty, or has an `=` in its name or a NUL",
                quoted(name)
            )));
        }
        let secret = |name: &String| match secrets.get(name) {
            Some(Some(secret)) => Ok((name.clone(), secret.clone())),
            Some(None) => Err(Error::Invalid(format!("the secret {name} has another encryption key; set it again"))),
            None => Err(Error::Invalid(format!("there is no secret {}; create it first", quoted(name)))),
        };
        if let Some(other) =
            self.limits.iter().flatten().map(|limit| limit.0).find(|kind| !["memory", "cpu"].contains(&kind.as_str()))
        {
            return Err(Error::Invalid(format!(
                "`limits`: {} cannot be set over the API; use the config file",
                quoted(other)
            )));
        }
        Ok(Image {
            name,
            port: Some(self.parse_env_var("port")?.unwrap_or(WATCHDOG_PORT)),
            env,
            secret_files: self.secrets.iter().map(secret).collect::<Result<_>>()?,
            memory_mb: quantity::megabytes(self.limits.as_ref(), "limits")?,
            millicpus: quantity::millicpus(self.limits.as_ref(), "limits")?,
            read_only: self.read_only_root_filesystem,
            hardened: true,
            ..Image::default()
        })
    }

    /// Reads the concurrency limit, the timeout and the readiness path from the OpenFaaS watchdog's variables.
    fn apply_watchdog_variables(&self, settings: &mut Settings, http: &mut HttpConfig) -> Result<()> {
        settings.concurrency = self.parse_env_var("max_inflight")?.unwrap_or(settings.concurrency);
        let parse_timeout = |text: &String| text.parse().ok().or_else(|| text.parse().map(Duration::from_secs).ok());
        let longest =
            ["exec_timeout", "write_timeout"].iter().filter_map(|name| parse_timeout(self.env_vars.get(*name)?)).max();
        settings.response_timeout = settings.response_timeout.max(longest.unwrap_or_default() + Duration::SECOND);
        let path = if self.env_vars.contains_key("ready_path") { "/_/ready" } else { "/_/health" };
        (http.ready_path, http.ready_path_is_optional) = (path.to_owned().try_into().ok(), path == "/_/health");
        Ok(())
    }

    fn parse_env_var<T: std::str::FromStr>(&self, name: &str) -> Result<Option<T>> {
        let invalid =
            |text: &str| Error::Invalid(format!("`envVars.{name}`: expected a whole number, found {}", quoted(text)));
        self.env_vars.get(name).map(|text| text.trim().parse().map_err(|_| invalid(text))).transpose()
    }
}
