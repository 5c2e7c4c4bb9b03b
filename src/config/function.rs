//! A `[functions.NAME]` table, over `[defaults]`.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs::File;
use std::io::Read;
use std::num::{NonZeroU16, NonZeroU32};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use preheat_backends::{ImageName, Runtime, Secret};
use preheat_cluster::is_dns_label;
use preheat_console::Declared;
use preheat_core::{Floor, Mode, PolicySpec, Schedule, Settings, Span};
use preheat_gateway::{Front, HostName, Protocol, RateLimit, RemoteTarget, RequestPath, TokenHash, WarmUp};
use schemars::JsonSchema;
use serde::Deserialize;

use super::runtime::GpusKey;
use super::source::Source;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table of a function's settings")]
pub(super) struct FunctionTable {
    pub(super) command: Option<Vec<String>>,
    #[schemars(with = "Option<String>")]
    pub(super) image: Option<ImageName>,
    pub(super) container: Option<String>,
    #[schemars(with = "Option<String>")]
    pub(super) url: Option<RemoteTarget>,
    pub(super) floor: Option<String>,
    version: Option<String>,
    pub(super) env: BTreeMap<String, String>,
    pub(super) secret_env: BTreeMap<String, PathBuf>,
    pub(super) secrets: BTreeMap<String, PathBuf>,
    pub(super) directory: Option<PathBuf>,
    pub(super) port: Option<NonZeroU16>,
    pub(super) entrypoint: Option<Vec<String>>,
    pub(super) args: Option<Vec<String>>,
    pub(super) cpus: Option<f64>,
    pub(super) shm_mb: Option<NonZeroU32>,
    pub(super) volumes: Option<Vec<String>>,
    pub(super) networks: Option<Vec<String>>,
    pub(super) gpus: Option<GpusKey>,
    pub(super) read_only: Option<bool>,
    #[schemars(with = "Option<Vec<String>>")]
    hosts: Option<Vec<HostName>>,
    protocol: Option<Protocol>,
    #[schemars(with = "Option<Vec<String>>")]
    health_paths: Option<Vec<RequestPath>>,
    #[schemars(with = "Option<String>")]
    ready_path: Option<RequestPath>,
    warm_up: Option<WarmUp>,
    token_file: Option<PathBuf>,
    #[schemars(with = "Option<String>")]
    token_sha256: Option<TokenHash>,
    rate_limit: Option<RateLimit>,
    #[schemars(with = "Option<String>")]
    policy: Option<PolicySpec>,
    pub(super) concurrency: Option<u32>,
    min: Option<u32>,
    min_awake: Option<u32>,
    max: Option<u32>,
    target_rps: Option<f64>,
    target_concurrency: Option<f64>,
    idle: Option<Span>,
    linger: Option<Span>,
    queue: Option<u32>,
    queue_timeout: Option<Span>,
    start_timeout: Option<Span>,
    response_timeout: Option<Span>,
    stream_timeout: Option<Span>,
    drain_timeout: Option<Span>,
    stop_timeout: Option<Span>,
    pub(super) memory_mb: Option<u32>,
    slo: Option<Span>,
    late_cost: Option<f64>,
    start_cost: Option<f64>,
    mode: Option<Mode>,
    schedule: Option<Schedule>,
    priority: Option<i32>,
}

/// One table with what it needs to be understood.
pub(super) struct Tables<'a> {
    pub(super) own: &'a FunctionTable,
    pub(super) defaults: &'a FunctionTable,
    /// Where `own` stands in the file.
    pub(super) place: &'a [&'a str],
    pub(super) source: &'a Source,
}

impl Tables<'_> {
    pub(super) fn get<T: Clone>(&self, key: impl Fn(&FunctionTable) -> &Option<T>) -> Option<T> {
        key(self.own).as_ref().or(key(self.defaults).as_ref()).cloned()
    }

    pub(super) fn error(&self, key: &str, cause: impl Display) -> anyhow::Error {
        self.source.error(&[self.place, &[key]].concat(), cause)
    }

    pub(super) fn declare(&self, name: &str) -> Result<Declared> {
        preheat_core::check_name(name).map_err(|expected| self.source.error(self.place, expected))?;
        let (mut settings, mut front, runtime) = (self.settings()?, self.front()?, self.runtime()?);
        if matches!(runtime, Runtime::Container(_) | Runtime::Remote(_)) {
            if self.own.max.is_some_and(|max| max > 1) || self.own.min.is_some_and(|min| min > 1) {
                let key = if self.own.max > Some(1) { "max" } else { "min" };
                return Err(self.error(key, "expected at most 1, since a `container` or a `url` is one instance"));
            }
            (settings.min, settings.min_awake, settings.max) = (settings.min.min(1), 0, 1);
            (settings.target_rps, settings.target_concurrency) = (None, None);
        }
        if matches!(runtime, Runtime::Remote(_)) {
            // Room for a new address beside the old one, where that lets no more calls through.
            settings.max += u32::from(settings.concurrency == 0);
            settings.target_concurrency = Settings::ANY_CONCURRENCY;
            settings.policy = self.own.policy.unwrap_or(PolicySpec::KeepAlive { idle: None });
            front.remote = self.get(|table| &table.url);
            let floor = self.get(|table| &table.floor).zip(front.remote.as_ref());
            settings.floor = floor.map(|(text, url)| self.floor(&text, url)).transpose()?;
        }
        let release = self.get(|table| &table.version).unwrap_or_default();
        Ok(Declared { name: name.into(), settings, front: Arc::new(front), runtime, release })
    }

    /// `PLATFORM`, with the service that the URL names, or `PLATFORM:SERVICE`.
    fn floor(&self, text: &str, url: &RemoteTarget) -> Result<Floor> {
        let (platform, named) =
            text.split_once(':').map_or((text, None), |(platform, name)| (platform, Some(name.trim())));
        let (address, in_path) = (url.address(), url.base_path().rsplit_once("/function/").map(|(_, rest)| rest));
        let labels = Vec::from_iter(named.unwrap_or(&address).split(['.', ':']));
        let is_name = |label: &str| is_dns_label(label) && !label.chars().all(|c| c.is_ascii_digit());
        match (
            &*platform.trim().to_ascii_lowercase(),
            &labels[..],
            named.or(in_path.and_then(|rest| rest.split('/').next())),
        ) {
            ("knative", [name, namespace, ..], _) if is_name(name) && is_name(namespace) => {
                Ok(Floor::Knative(format!("{name}.{namespace}")))
            }
            ("openfaas", _, Some(name)) if name.split('.').all(is_dns_label) => Ok(Floor::OpenFaas(name.into())),
            _ => {
                let named = r#""knative:NAME.NAMESPACE" or "openfaas:NAME" if the `url` does not tell the name"#;
                Err(self.error("floor", format_args!(r#"expected "knative" or "openfaas", or {named}"#)))
            }
        }
    }

    pub(super) fn settings(&self) -> Result<Settings> {
        let usual = Settings::default();
        let settings = Settings {
            policy: self.get(|table| &table.policy).unwrap_or(usual.policy),
            concurrency: self.get(|table| &table.concurrency).unwrap_or(usual.concurrency),
            min: self.get(|table| &table.min).unwrap_or(usual.min),
            min_awake: self.get(|table| &table.min_awake).unwrap_or(usual.min_awake),
            max: self.get(|table| &table.max).unwrap_or(usual.max),
            target_rps: self.get(|table| &table.target_rps),
            target_concurrency: self.get(|table| &table.target_concurrency),
            idle: self.get(|table| &table.idle).unwrap_or(usual.idle),
            linger: self.get(|table| &table.linger),
            queue: self.get(|table| &table.queue).unwrap_or(usual.queue),
            queue_timeout: self.get(|table| &table.queue_timeout).unwrap_or(usual.queue_timeout),
            start_timeout: self.get(|table| &table.start_timeout).unwrap_or(usual.start_timeout),
            response_timeout: self.get(|table| &table.response_timeout).unwrap_or(usual.response_timeout),
            stream_timeout: self.get(|table| &table.stream_timeout).unwrap_or(usual.stream_timeout),
            drain_timeout: self.get(|table| &table.drain_timeout).unwrap_or(usual.drain_timeout),
            stop_timeout: self.get(|table| &table.stop_timeout).unwrap_or(usual.stop_timeout),
            memory_mb: self.get(|table| &table.memory_mb).unwrap_or(usual.memory_mb),
            slo: self.get(|table| &table.slo).unwrap_or(usual.slo),
            late_cost: self.get(|table| &table.late_cost),
            start_cost: self.get(|table| &table.start_cost).unwrap_or(usual.start_cost),
            mode: self.get(|table| &table.mode),
            schedule: self.get(|table| &table.schedule),
            priority: self.get(|table| &table.priority).unwrap_or(usual.priority),
            standing: None,
            floor: None,
        };
        let Settings { min, max, .. } = settings;
        if min > max && self.own.min.is_none() {
            return Err(self.error("max", format_args!("expected at least `min`, which is {min}, found {max}")));
        }
        settings.check().map_err(|(key, expected)| self.error(key, expected))?;
        Ok(settings)
    }

    pub(super) fn front(&self) -> Result<Front> {
        let rate_limit = self.get(|table| &table.rate_limit);
        rate_limit.iter().try_for_each(RateLimit::check).map_err(|expected| self.error("rate_limit", expected))?;
        let warm_up = self.get(|table| &table.warm_up);
        if warm_up.iter().flat_map(|warm_up| &warm_up.content_type).any(|kind| kind.contains(char::is_control)) {
            return Err(self.error("warm_up", "expected a `content_type` of one line"));
        }
        Ok(Front {
            hosts: self.get(|table| &table.hosts).unwrap_or_default(),
            protocol: self.get(|table| &table.protocol).unwrap_or_default(),
            health_paths: self.get(|table| &table.health_paths).unwrap_or_default(),
            ready_path: self.get(|table| &table.ready_path),
            warm_up,
            token: self.token()?,
            rate_limit,
            ..Front::default()
        })
    }

    fn token(&self) -> Result<Option<TokenHash>> {
        let has_token = |table: &&FunctionTable| table.token_file.is_some() || table.token_sha256.is_some();
        let Some(table) = [self.own, self.defaults].into_iter().find(has_token) else { return Ok(None) };
        let Some(path) = &table.token_file else { return Ok(table.token_sha256) };
        let token = read_secret(&self.source.folder().join(path))
            .map_err(|cause| self.error("token_file", cause))?
            .expose_text();
        if table.token_sha256.is_some() {
            Err(self.error("token_file", "expected either this or `token_sha256`"))
        } else if token.trim().is_empty() || token.trim().contains(char::is_control) {
            Err(self.error("token_file", format_args!("expected a token of one line in {}", path.display())))
        } else {
            Ok(Some(TokenHash::of(token.trim().as_bytes())))
        }
    }
}

/// The error does not name the path, which may be the secret itself, put there by mistake.
pub(super) fn read_secret(path: &Path) -> Result<Secret, String> {
    let mut bytes = Vec::new();
    match File::open(path).and_then(|file| file.take(Secret::LARGEST as u64 + 1).read_to_end(&mut bytes)) {
        Ok(..=Secret::LARGEST) => Ok(Secret::new(&bytes)),
        Ok(_) => Err(format!("expected a file of at most {} KiB", Secret::LARGEST >> 10)),
        Err(error) => Err(format!("expected the path of a file that can be read ({error})")),
    }
}
