//! The tables about Kubernetes, Prometheus, and the platforms that the scaler sets floors on.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;
use preheat_cluster::{Access, is_dns_label};
use preheat_common::http::{self, Login};
use preheat_console::ClusterOptions;
use preheat_core::{Duration, Settings};
use preheat_gateway::HostName;
use preheat_scaler::{KnativeOptions, OpenFaasOptions, PlatformsConfig, PrometheusOptions};
use preheat_traces::prometheus::{Preset, Queries};
use schemars::JsonSchema;
use serde::Deserialize;
use url::Url;

use super::File;
use super::function::{FunctionTable, FunctionWithDefaults, read_secret};
use super::source::Source;

const DEFAULT_LAG: Duration = Duration::from_secs(30);
const DEFAULT_START_TIME: Duration = Duration::from_secs(15);

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub(super) struct KubernetesTable {
    kubeconfig: Option<PathBuf>,
    namespaces: Vec<String>,
    deploy_to: Option<String>,
    gateways: Option<String>,
    #[schemars(with = "Option<Vec<String>>")]
    domains: Vec<HostName>,
    pub(super) lease: Option<String>,
    pub(super) elect: Option<bool>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub(super) struct PrometheusTable {
    url: String,
    queries: Option<Preset>,
    calls: Option<String>,
    busy: Option<String>,
    scraped_at: Option<String>,
    lag: Option<Duration>,
    token_file: Option<PathBuf>,
    username: Option<String>,
    password_file: Option<PathBuf>,
    ca_file: Option<PathBuf>,
    headers: BTreeMap<String, String>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub(super) struct FloorsTable {
    namespaces: Vec<String>,
    start_time: Option<Duration>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table with `listen`")]
pub(super) struct KedaTable {
    listen: String,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub(super) struct OpenFaasTable {
    url: String,
    username: Option<String>,
    password_file: Option<PathBuf>,
    namespaces: Vec<String>,
}

impl KubernetesTable {
    pub(super) fn options(&self, source: &Source) -> Result<ClusterOptions> {
        let Self { kubeconfig, namespaces, deploy_to, gateways, domains, lease, elect: _ } = self;
        check_names(namespaces.iter().filter(|name| *name != "*"), source, ["kubernetes", "namespaces"])?;
        for (key, name) in [("deploy_to", deploy_to), ("gateways", gateways), ("lease", lease)] {
            check_names(name.iter(), source, ["kubernetes", key])?;
        }
        let access = Access {
            kubeconfig: kubeconfig.as_ref().map(|path| source.folder().join(path)),
            namespaces: namespaces.clone(),
        };
        Ok(ClusterOptions {
            access,
            deploy_to: deploy_to.clone(),
            gateways: gateways.clone(),
            domains: domains.clone(),
        })
    }
}

impl PrometheusTable {
    pub(super) fn options(&self, source: &Source) -> Result<PrometheusOptions> {
        let error = |key: &str, cause: &str| source.error(&["prometheus", key], cause);
        let url = check_url(&self.url, source, "prometheus")?;
        let mut queries = match (self.queries, &self.calls) {
            (Some(preset), _) => Queries::from(preset),
            (None, Some(calls)) => Queries::custom(calls.clone()),
            (None, None) => {
                return Err(error("queries", &format!("expected {}, or else your own `calls`", Preset::NAMES)));
            }
        };
        queries.calls = self.calls.clone().unwrap_or(queries.calls);
        queries.busy = self.busy.clone().or(queries.busy.filter(|_| self.calls.is_none()));
        queries.scraped_at = self.scraped_at.clone().unwrap_or(queries.scraped_at);
        let lag = self.lag.unwrap_or(DEFAULT_LAG);
        if !(Duration::SECOND..=Duration::MINUTE * 5).contains(&lag) {
            return Err(error("lag", "expected the scrape interval, from 1s to 5m"));
        }
        let login = match (&self.token_file, &self.username, &self.password_file) {
            (None, None, None) => Login::Anonymous,
            (Some(token), None, None) => Login::Bearer(source.folder().join(token)),
            (None, Some(user), Some(password)) => Login::Basic(user.clone(), source.folder().join(password)),
            _ => return Err(error("username", "expected either this key with a `password_file`, or a `token_file`")),
        };
        let ca_file = self.ca_file.as_ref().map(|path| source.folder().join(path));
        http::agent_trusting(&url, ca_file.as_deref()).map_err(|cause| error("ca_file", &format!("{cause:#}")))?;
        if self
            .headers
            .iter()
            .any(|(name, value)| name.contains([' ', ':']) || format!("{name}{value}").contains(char::is_control))
        {
            return Err(error("headers", "expected header names without spaces or colons, and single-line values"));
        }
        Ok(PrometheusOptions { url: self.url.clone(), queries, lag, login, ca_file, headers: self.headers.clone() })
    }
}

pub(super) fn floors(file: &File, source: &Source) -> Result<PlatformsConfig> {
    let File { floors, knative, keda, openfaas, prometheus, .. } = file;
    check_names(floors.namespaces.iter(), source, ["floors", "namespaces"])?;
    check_names(knative.iter().map(|knative| &knative.namespace), source, ["knative", "namespace"])?;
    if knative.iter().flat_map(|knative| &knative.version).any(|version| KnativeOptions::release(version).is_none()) {
        return Err(source.error(&["knative", "version"], r#"expected a version, such as "1.21""#));
    }
    let watched = file.kubernetes.as_ref().map_or(&[][..], |table| &table.namespaces);
    let is_unwatched =
        |name: &&String| !watched.is_empty() && !watched.iter().any(|watched| watched == *name || watched == "*");
    if let Some(name) = floors.namespaces.iter().find(is_unwatched).filter(|_| knative.is_some() && openfaas.is_none())
    {
        return Err(
            source.error(&["floors", "namespaces"], format_args!("{name} is not among `kubernetes.namespaces`"))
        );
    }
    let has_platform = knative.is_some() || keda.is_some() || openfaas.is_some();
    match prometheus {
        Some(_) if !has_platform => {
            return Err(source.error(&["prometheus"], "expected [knative], [keda] or [openfaas] too"));
        }
        None if keda.is_some() => {
            return Err(source.error(&["keda"], "expected [prometheus] too, as the source of demand"));
        }
        _ => {}
    }
    let start_time = floors.start_time.unwrap_or(DEFAULT_START_TIME);
    if start_time > Duration::MINUTE * 60 {
        return Err(source.error(&["floors", "start_time"], "expected at most 1h"));
    }
    let defaults = FunctionWithDefaults {
        own: &file.defaults,
        defaults: &FunctionTable::default(),
        key_path: &["defaults"],
        source,
    };
    let (defaults, _) = defaults.parse_other_keys()?;
    Ok(PlatformsConfig {
        namespaces: floors.namespaces.clone(),
        // Without a platform the defaults are left out, so that editing `[defaults]` does not change the scaler's
        // config.
        defaults: if has_platform { defaults } else { Settings::default() },
        start_time,
        knative: knative.clone(),
        keda: keda.as_ref().map(|keda| source.address(&keda.listen, &["keda", "listen"])).transpose()?,
        openfaas: openfaas.as_ref().map(|table| table.options(source)).transpose()?,
    })
}

impl OpenFaasTable {
    fn options(&self, source: &Source) -> Result<OpenFaasOptions> {
        check_url(&self.url, source, "openfaas")?;
        check_names(self.namespaces.iter(), source, ["openfaas", "namespaces"])?;
        let user = self.username.clone().unwrap_or("admin".into());
        let login = self.password_file.as_ref().map(|path| Login::Basic(user, source.folder().join(path)));
        Ok(OpenFaasOptions {
            url: self.url.clone(),
            login: login.unwrap_or_default(),
            namespaces: self.namespaces.clone(),
        })
    }
}

/// Checks that the password and token files are readable. Only the scaler needs them, and a gateway's pod may not have
/// them.
pub(super) fn check_logins(
    prometheus: Option<&PrometheusOptions>,
    floors: &PlatformsConfig,
    source: &Source,
) -> Result<()> {
    let logins = prometheus.map(|options| ("prometheus", &options.login)).into_iter();
    for (table, login) in logins.chain(floors.openfaas.as_ref().map(|options| ("openfaas", &options.login))) {
        let (key, path) = match login {
            Login::Anonymous => continue,
            Login::Basic(_, path) => ("password_file", path),
            Login::Bearer(path) => ("token_file", path),
        };
        read_secret(path).map_err(|cause| source.error(&[table, key], cause))?;
    }
    Ok(())
}

fn check_names<'a>(mut names: impl Iterator<Item = &'a String>, source: &Source, key: [&str; 2]) -> Result<()> {
    let expected = |name| {
        source.error(
            &key,
            format_args!("expected a name of lower-case letters, digits or `-`, found {}", preheat_core::quoted(name)),
        )
    };
    names.find(|name| !is_dns_label(name)).map_or(Ok(()), |name| Err(expected(name)))
}

/// Parses a URL. The error does not quote the text, which may contain a password.
fn check_url(text: &str, source: &Source, table: &str) -> Result<Url> {
    let is_plain =
        |url: &Url| matches!(url.scheme(), "http" | "https") && url.query().is_none() && url.username().is_empty();
    let expected =
        || source.error(&[table, "url"], r#"expected "http[s]://HOST[:PORT][/PATH]", with no user and no query"#);
    Url::parse(text).ok().filter(is_plain).ok_or_else(expected)
}
