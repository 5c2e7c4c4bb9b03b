//! The part of the config that only the gateway uses. Reading it, at startup or on a reload, opens secret and key
//! files.

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use anyhow::Result;
use ipnet::IpNet;
use preheat_backends::{DockerOptions, Login, Runtime};
use preheat_console::{FunctionSpec, MemoryConflict, ServingConfig, check_memory};
use preheat_core::{Duration, Floor};
use preheat_gateway::{CertificateFiles, GatewayConfig, HttpConfig, Limits};
use schemars::JsonSchema;
use serde::Deserialize;

use super::File;
use super::function::check_network;
use super::function::{FunctionTable, FunctionWithDefaults, read_secret};
use super::memory::MemoryLimitKey;
use super::source::Source;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub(super) struct DockerTable {
    host: Option<String>,
    network: Option<String>,
    publish_ports: bool,
    keep_on_exit: bool,
    registries: BTreeMap<String, LoginTable>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table with `username` and `password_file`")]
struct LoginTable {
    username: String,
    password_file: PathBuf,
}

pub(super) fn configured(file: &File, source: &Source) -> Result<ServingConfig> {
    let empty = FunctionTable::default();
    let defaults = FunctionWithDefaults { own: &file.defaults, defaults: &empty, key_path: &["defaults"], source };
    let (settings, HttpConfig { token, rate_limit, .. }) = defaults.parse_other_keys()?;
    let token = defaults.token(token)?;
    let to_spec = |(name, own): (&String, &FunctionTable)| {
        FunctionWithDefaults { own, defaults: &file.defaults, key_path: &["functions", name], source }.to_spec(name)
    };
    let functions = file.functions.iter().map(to_spec).collect::<Result<Vec<_>>>()?;
    check_nothing_is_shared(&functions, source)?;
    for FunctionSpec { name, settings, .. } in &functions {
        let missing = match settings.floor {
            Some(Floor::Knative(_)) if file.knative.is_none() => "knative",
            Some(Floor::OpenFaas(_)) if file.openfaas.is_none() => "openfaas",
            _ => continue,
        };
        return Err(
            source.error(&["functions", name, "floor"], format_args!("expected a [{missing}] table in the file too"))
        );
    }
    let rules = rules(file, source)?;
    check_memory(&rules, functions.iter())
        .map_err(|MemoryConflict { function, key, cause }| source.error(&["functions", function, key], cause))?;
    Ok(ServingConfig {
        functions,
        default_settings: settings,
        default_http: HttpConfig { token, rate_limit, ..HttpConfig::default() },
        rules,
        docker: docker(&file.docker, source)?,
    })
}

/// Refuses a program that would run in the config's folder by default. Call this if the state is below that folder, as
/// it is for a config in the home folder.
pub(super) fn check_directories_are_chosen(
    file: &File,
    served: &ServingConfig,
    state: &Path,
    source: &Source,
) -> Result<()> {
    let runs_here = |spec: &&FunctionSpec| {
        let directory = file.functions.get(&*spec.name).and_then(|own| own.directory.as_ref());
        matches!(spec.runtime, Runtime::Process(_)) && directory.or(file.defaults.directory.as_ref()).is_none()
    };
    let Some(FunctionSpec { name, .. }) = served.functions.iter().find(runs_here) else { return Ok(()) };
    let expected = format_args!(
        "expected a `directory` for this function. Without one it runs in the config's folder, and if it serves files, \
        it would serve Preheat's passwords and database in {}. Moving the config to a folder of its own also helps",
        state.display()
    );
    Err(source.error(&["functions", name], expected))
}

fn check_nothing_is_shared(functions: &[FunctionSpec], source: &Source) -> Result<()> {
    let mut owners = HashMap::new();
    for FunctionSpec { name, settings, http, runtime, .. } in functions {
        let container = if let Runtime::Container(container) = runtime { Some(container.name.clone()) } else { None };
        let hosts = http.hosts.iter().map(|host| ("hosts", host.to_string()));
        let routes = hosts.chain(http.models.iter().map(|model| ("models", model.clone())));
        let floor = settings
            .floor
            .as_ref()
            .map(|(Floor::Knative(service) | Floor::OpenFaas(service))| ("floor", service.clone()));
        for (key, value) in routes.chain(container.map(|container| ("container", container))).chain(floor) {
            if let Some(other) = owners.insert((key, value.clone()), name).filter(|other| *other != name) {
                return Err(source.error(&["functions", name, key], format_args!("{value} already belongs to {other}")));
            }
        }
    }
    Ok(())
}

fn rules(file: &File, source: &Source) -> Result<GatewayConfig> {
    let (limits, asynchronous) = (file.limits, file.r#async.clone());
    for (key, value, range) in [
        (["limits", "connections"], limits.connections, 1..=u32::MAX),
        (["limits", "header_kb"], limits.header_kb, 1..=1024),
        (["limits", "model_body_mb"], limits.model_body_mb, 1..=Limits::ALL_MODEL_BODIES_MB),
        (["async", "body_kb"], asynchronous.body_kb, 1..=16 * 1024),
        (["async", "backlog"], asynchronous.backlog, 1..=1_000_000),
        (["async", "parallel"], asynchronous.parallel, 1..=128),
        (["async", "attempts"], asynchronous.attempts, 1..=10_000),
    ] {
        if !range.contains(&value) {
            return Err(
                source.error(&key, format_args!("expected {} to {}, found {value}", range.start(), range.end()))
            );
        }
    }
    if !(Duration::from_millis(100)..=Duration::DAY).contains(&limits.client_timeout) {
        return Err(source.error(&["limits", "client_timeout"], "expected 100ms to 1d"));
    }

    let range = |text: &String| {
        let expected = || format!(r#"expected an address or a range, such as "10.0.0.0/8", found {text:?}"#);
        let parsed = text.parse::<IpNet>().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
        parsed.map_err(|_| source.error(&["trusted_proxies"], expected()))
    };
    let trusted_proxies = file.trusted_proxies.iter().map(range).collect::<Result<_>>()?;

    let from_folder = |files: &CertificateFiles| CertificateFiles {
        certificate: source.folder().join(&files.certificate),
        key: source.folder().join(&files.key),
    };
    let certificates: Vec<_> = file.tls.iter().flat_map(|tls| &tls.certificates).map(from_folder).collect();
    let error = |cause: String| source.error(&["tls", "certificates"], cause);
    if file.tls.is_some() && certificates.is_empty() {
        return Err(error(r#"expected at least one, such as [{ certificate = "chain.pem", key = "key.pem" }]"#.into()));
    }
    certificates.iter().try_for_each(CertificateFiles::check).map_err(|cause| error(format!("{cause:#}")))?;
    Ok(GatewayConfig {
        trusted_proxies,
        limits,
        asynchronous,
        certificates,
        budget_mb: file.warm_budget_mb.map(u64::from),
        memory_limits: file.memory_limit_mb.as_ref().map(MemoryLimitKey::by_device).unwrap_or_default(),
        peers: None,
    })
}

fn docker(table: &DockerTable, source: &Source) -> Result<DockerOptions> {
    let DockerTable { host, network, publish_ports, keep_on_exit, registries } = table;
    if host.as_ref().is_some_and(|host| !host.starts_with("unix://") && !host.starts_with("tcp://")) {
        return Err(source.error(&["docker", "host"], r#"expected "unix://PATH" or "tcp://HOST:PORT""#));
    }
    network
        .iter()
        .try_for_each(|name| check_network(name))
        .map_err(|cause| source.error(&["docker", "network"], cause))?;
    let login = |(registry, LoginTable { username, password_file }): (&String, &LoginTable)| {
        let error = |cause: String| source.error(&["docker", "registries", registry, "password_file"], cause);
        let password = read_secret(&source.folder().join(password_file)).map_err(error)?;
        Ok((registry.to_ascii_lowercase(), Login { username: username.clone(), password }))
    };
    let logins = registries.iter().map(login).collect::<Result<_>>()?;
    let (host, network) = (host.clone(), network.clone());
    Ok(DockerOptions { host, network, publish_ports: *publish_ports, keep_on_exit: *keep_on_exit, logins })
}
