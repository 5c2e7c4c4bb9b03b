//! The part of the config that only the gateway uses. Reading it, at startup or on a reload, opens secret and key
//! files.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use anyhow::Result;
use ipnet::IpNet;
use preheat_backends::{DockerOptions, Login, Runtime};
use preheat_console::{
    Claims, Conflict, DEPENDS_ON_NOT_IN_CLUSTER, FunctionSpec, MemoryConflict, ServingConfig, check_memory,
};
use preheat_core::{BadDependency, Duration, Floor, start_order};
use preheat_gateway::{CertificateFiles, GatewayConfig, Limits};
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
    discover: bool,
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
    let (settings, mut http) = defaults.parse_other_keys()?;
    http.token = defaults.token(http.token)?;
    if !settings.depends_on.is_empty() {
        return Err(defaults.error("depends_on", "expected this key only in a function's own table"));
    }
    let to_spec = |(name, own): (&String, &FunctionTable)| {
        FunctionWithDefaults { own, defaults: &file.defaults, key_path: &["functions", name], source }.to_spec(name)
    };
    let functions = file.functions.iter().map(to_spec).collect::<Result<Vec<_>>>()?;
    check_together(&functions, file, source)?;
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
        .map_err(|MemoryConflict { function, key, cause }| source.error(&["functions", &function, key], cause))?;
    Ok(ServingConfig {
        functions,
        default_settings: settings,
        default_http: http.as_defaults(),
        discovers_containers: file.docker.discover,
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

fn check_together(functions: &[FunctionSpec], file: &File, source: &Source) -> Result<()> {
    let mut claims = Claims::default();
    for function @ FunctionSpec { name, settings, .. } in functions {
        claims
            .take(function, name, "")
            .map_err(|Conflict { key, cause }| source.error(&["functions", name, key], cause))?;
        if file.kubernetes.is_some() && !settings.depends_on.is_empty() {
            return Err(source.error(&["functions", name, "depends_on"], DEPENDS_ON_NOT_IN_CLUSTER));
        }
    }
    start_order(functions.iter().map(|one| (&*one.name, &one.settings.depends_on[..])))
        .map_err(|BadDependency { function, cause }| source.error(&["functions", &function, "depends_on"], cause))?;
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
    let access_log = file.access_log.as_ref().map(|path| source.folder().join(path));
    if let Some(path) = access_log.as_ref().filter(|path| path.is_dir() || !path.parent().is_some_and(Path::is_dir)) {
        let expected = format_args!("expected a file in a folder that exists, found {}", path.display());
        return Err(source.error(&["access_log"], expected));
    }
    Ok(GatewayConfig {
        access_log,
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
    let DockerTable { host, network, publish_ports, keep_on_exit, registries, discover: _ } = table;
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
