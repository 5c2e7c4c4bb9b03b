//! Parses a `[functions.NAME]` table, which overrides `[defaults]`.

mod runtime;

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
use preheat_console::FunctionSpec;
use preheat_core::{Floor, Park, PolicySpec, Settings};
use preheat_gateway::{HttpConfig, RemoteTarget, TokenHash, WaitingPage};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use self::runtime::GpusKey;
use super::source::{Source, open_text};

pub(super) use self::runtime::check_network;

const MAX_TEMPLATE: usize = 256 << 10;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, expecting = "a table of a function's settings")]
#[schemars(extend("additionalProperties" = false))]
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
    gpus: Option<GpusKey>,
    pub(super) read_only: Option<bool>,
    token_file: Option<PathBuf>,
    /// All other keys. They belong to [`Settings`] or [`HttpConfig`], which parse them.
    #[serde(flatten)]
    #[schemars(with = "PoolAndHttpKeys")]
    other_keys: BTreeMap<String, Value>,
}

#[derive(JsonSchema)]
#[expect(dead_code, reason = "only its schema is used")]
struct PoolAndHttpKeys {
    #[serde(flatten)]
    settings: Settings,
    #[serde(flatten)]
    http: HttpConfig,
}

impl FunctionTable {
    pub(super) fn has(&self, key: &str) -> bool {
        self.other_keys.contains_key(key)
    }

    pub(super) fn parks(&self) -> bool {
        self.other_keys.get("park").is_some_and(|value| *value != false)
    }

    fn has_token(&self) -> bool {
        self.token_file.is_some() || self.has("token_sha256")
    }
}

/// A function's table, together with the `[defaults]` that it overrides.
pub(super) struct FunctionWithDefaults<'a> {
    pub(super) own: &'a FunctionTable,
    pub(super) defaults: &'a FunctionTable,
    /// The path of `own` in the file.
    pub(super) key_path: &'a [&'a str],
    pub(super) source: &'a Source,
}

impl FunctionWithDefaults<'_> {
    pub(super) fn get<T: Clone>(&self, key: impl Fn(&FunctionTable) -> &Option<T>) -> Option<T> {
        key(self.own).as_ref().or(key(self.defaults).as_ref()).cloned()
    }

    pub(super) fn error(&self, key: &str, cause: impl Display) -> anyhow::Error {
        self.source.error(&[self.key_path, &[key]].concat(), cause)
    }

    pub(super) fn to_spec(&self, name: &str) -> Result<FunctionSpec> {
        preheat_core::check_name(name).map_err(|expected| self.source.error(self.key_path, expected))?;
        let (mut settings, mut http) = self.parse_other_keys()?;
        http.token = self.token(http.token)?;
        let runtime = self.runtime(&settings)?;
        if !http.models.is_empty() && !self.own.has("max") && !self.defaults.has("max") {
            settings.max = settings.max_for_model();
        }
        let has_fixed_port = matches!(&runtime, Runtime::Process(program) if program.port.is_some());
        if has_fixed_port || matches!(runtime, Runtime::Container(_) | Runtime::Remote(_)) {
            for (key, count) in [("max", settings.max), ("min", settings.min)] {
                if self.own.has(key) && count > 1 {
                    return Err(self.error(
                        key,
                        "expected at most 1, since a `container`, a `url` or a command with a `port` is one instance",
                    ));
                }
            }
            FunctionSpec::limit_to_one_instance(&mut settings);
        }
        if matches!(runtime, Runtime::Remote(_)) {
            if self.own.parks() {
                return Err(
                    self.error("park", "a function with `url` cannot be parked, because something else runs it")
                );
            }
            settings.park = Park::OFF;
            // Allow a second instance, so that a changed `url` can serve while the old one drains. Skip this under a
            // concurrency limit, which two instances would exceed.
            settings.max += u32::from(settings.concurrency == 0);
            settings.target_concurrency = Settings::UNLIMITED_CONCURRENCY;
            if !self.own.has("policy") {
                settings.policy = PolicySpec::KEEP_ALIVE;
            }
            http.remote = self.get(|table| &table.url);
            let floor = self.get(|table| &table.floor).zip(http.remote.as_ref());
            settings.floor = floor.map(|(text, url)| self.floor(&text, url)).transpose()?;
        }
        let release = self.get(|table| &table.version).unwrap_or_default();
        Ok(FunctionSpec { name: name.into(), settings, http: Arc::new(http), runtime, release })
    }

    /// Parses `PLATFORM:SERVICE`, or `PLATFORM` alone, in which case the service's name is taken from the URL.
    fn floor(&self, text: &str, url: &RemoteTarget) -> Result<Floor> {
        let (platform, explicit_name) =
            text.split_once(':').map_or((text, None), |(platform, name)| (platform, Some(name.trim())));
        let (address, name_in_path) = (url.address(), url.base_path().rsplit_once("/function/").map(|(_, rest)| rest));
        let labels = Vec::from_iter(explicit_name.unwrap_or(&address).split(['.', ':']));
        let is_name = |label: &str| is_dns_label(label) && !label.chars().all(|c| c.is_ascii_digit());
        match (
            &*platform.trim().to_ascii_lowercase(),
            &labels[..],
            explicit_name.or(name_in_path.and_then(|rest| rest.split('/').next())),
        ) {
            ("knative", [name, namespace, ..], _) if is_name(name) && is_name(namespace) => {
                Ok(Floor::Knative(format!("{name}.{namespace}")))
            }
            ("openfaas", _, Some(name)) if name.split('.').all(is_dns_label) => Ok(Floor::OpenFaas(name.into())),
            _ => {
                let hint = r#""knative:NAME.NAMESPACE" or "openfaas:NAME" if the `url` does not contain the name"#;
                Err(self.error("floor", format_args!(r#"expected "knative" or "openfaas", or {hint}"#)))
            }
        }
    }

    /// Parses the settings and the HTTP config. A `token_file` is not read here.
    pub(super) fn parse_other_keys(&self) -> Result<(Settings, HttpConfig)> {
        let (mut settings, mut http) = (Settings::default(), HttpConfig::default());
        for (key, value) in self.defaults.other_keys.iter().chain(&self.own.other_keys) {
            let result = match http.set(key, value.clone()) {
                Some(_) if let ("waiting_page", Some(path)) = (key.as_str(), value.as_str()) => {
                    read_template(&self.source.folder().join(path)).map(|page| http.waiting_page = Some(page))
                }
                Some(result) => result,
                None if Settings::has_key(key) => settings.set(key, value.clone()),
                None => Err(unknown_key(key)),
            };
            result.map_err(|cause| self.error(key, cause))?;
        }
        if [self.own, self.defaults].iter().any(|table| table.has("warm_target") && table.has("late_cost")) {
            return Err(self.error("warm_target", "expected either this key or `late_cost`, not both"));
        }
        let Settings { min, max, .. } = settings;
        if min > max && !self.own.has("min") {
            return Err(self.error("max", format_args!("expected at least `min`, which is {min}, found {max}")));
        }
        settings.check().map_err(|(key, expected)| self.error(key, expected))?;
        Ok((settings, http))
    }

    /// The hash of the function's token. It comes from `token_file`, or else it is the `token_sha256` passed in.
    pub(super) fn token(&self, token_sha256: Option<TokenHash>) -> Result<Option<TokenHash>> {
        let Some(table) = [self.own, self.defaults].into_iter().find(|table| table.has_token()) else {
            return Ok(None);
        };
        let Some(path) = &table.token_file else { return Ok(token_sha256) };
        let token = read_secret(&self.source.folder().join(path))
            .map_err(|cause| self.error("token_file", cause))?
            .expose_text();
        if table.has("token_sha256") {
            Err(self.error("token_file", "expected either this key or `token_sha256`, not both"))
        } else if token.trim().is_empty() || token.trim().contains(char::is_control) {
            Err(self.error("token_file", format_args!("expected a token of one line in {}", path.display())))
        } else {
            Ok(Some(TokenHash::of(token.trim().as_bytes())))
        }
    }
}

fn unknown_key(key: &str) -> String {
    let schema = schemars::schema_for!(FunctionTable);
    let known = schema.as_value()["properties"].as_object().into_iter().flat_map(|keys| keys.keys());
    format!("unknown key `{key}`, expected one of {}", Vec::from_iter(known.map(|key| format!("`{key}`"))).join(", "))
}

fn read_template(path: &Path) -> Result<WaitingPage, String> {
    let mut text = String::new();
    match open_text(path).and_then(|file| file.take(MAX_TEMPLATE as u64 + 1).read_to_string(&mut text)) {
        Ok(..=MAX_TEMPLATE) => Ok(WaitingPage::Template(text.into())),
        Ok(_) => Err(format!("expected a template of at most {} KiB", MAX_TEMPLATE >> 10)),
        Err(error) => Err(format!("expected true, false or the path of a template, but {}: {error}", path.display())),
    }
}

/// Reads a secret from a file. The error omits the path, in case the user wrote the secret itself there by mistake.
pub(super) fn read_secret(path: &Path) -> Result<Secret, String> {
    let mut bytes = Vec::new();
    match File::open(path).and_then(|file| file.take(Secret::MAX_BYTES as u64 + 1).read_to_end(&mut bytes)) {
        Ok(..=Secret::MAX_BYTES) => Ok(Secret::new(&bytes)),
        Ok(_) => Err(format!("expected a file of at most {} KiB", Secret::MAX_BYTES >> 10)),
        Err(error) => Err(format!("expected the path of a file that can be read ({error})")),
    }
}
