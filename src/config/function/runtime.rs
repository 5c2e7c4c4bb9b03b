//! Parses the keys that say how a function runs: as a command, an image, a container or a URL.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use preheat_backends::{Container, Gpus, Image, ImageName, Program, Runtime, Secret};
use preheat_core::Settings;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{FunctionTable, FunctionWithDefaults, read_secret};

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(untagged, expecting = r#"expected "all", a count, or a list such as ["0", "2"]"#)]
pub(super) enum GpusKey {
    Word(String),
    Count(u32),
    Devices(Vec<String>),
}

impl FunctionTable {
    /// Lists each key that is set, with the kinds of function that it applies to. Keys that select a kind come first.
    fn keys(&self) -> impl Iterator<Item = (&'static str, &'static [&'static str])> {
        const IMAGE: &[&str] = &["image"];
        let keys: [(bool, &str, &[&str]); 18] = [
            (self.command.is_some(), "command", &["command"]),
            (self.image.is_some(), "image", IMAGE),
            (self.container.is_some(), "container", &["container"]),
            (self.url.is_some(), "url", &["url"]),
            (self.floor.is_some(), "floor", &["url"]),
            (self.directory.is_some(), "directory", &["command"]),
            (!self.env.is_empty(), "env", &["command", "image"]),
            (!self.secret_env.is_empty(), "secret_env", &["command", "image"]),
            (self.port.is_some(), "port", &["image", "container", "command"]),
            (!self.secrets.is_empty(), "secrets", IMAGE),
            (self.entrypoint.is_some(), "entrypoint", IMAGE),
            (self.args.is_some(), "args", IMAGE),
            (self.cpus.is_some(), "cpus", IMAGE),
            (self.shm_mb.is_some(), "shm_mb", IMAGE),
            (self.volumes.is_some(), "volumes", IMAGE),
            (self.networks.is_some(), "networks", IMAGE),
            (self.gpus.is_some(), "gpus", IMAGE),
            (self.read_only.is_some(), "read_only", IMAGE),
        ];
        keys.into_iter().filter(|key| key.0).map(|(_, key, kinds)| (key, kinds))
    }

    fn kind(&self) -> Option<&'static str> {
        if self.image.is_some() {
            return Some("image");
        }
        self.keys().find(|(key, kinds)| kinds.contains(key)).map(|(key, _)| key)
    }
}

impl FunctionWithDefaults<'_> {
    /// Builds the runtime. A key for another kind of function is an error in the function's own table, but is ignored
    /// in `[defaults]`.
    pub(super) fn runtime(&self, settings: &Settings) -> Result<Runtime> {
        let kind = self.own.kind().or(self.defaults.kind()).unwrap_or("command");
        if let Some((key, _)) = self.own.keys().find(|(_, kinds)| !kinds.contains(&kind)) {
            let hint = if (key, kind) == ("command", "image") { "; use `entrypoint` or `args`" } else { "" };
            return Err(self.error(key, format_args!("a function with `{kind}` cannot have this key{hint}")));
        }
        let (image, url) = (self.get(|table| &table.image), self.get(|table| &table.url));
        match (kind, image, url) {
            ("image", Some(name), _) => Ok(Runtime::Image(Arc::new(self.image(name, settings)?))),
            ("url", _, Some(url)) => Ok(Runtime::Remote(url.address())),
            ("container", ..) => self.container().map(Runtime::Container),
            _ => Ok(Runtime::Process(Arc::new(self.program()?))),
        }
    }

    fn program(&self) -> Result<Program> {
        let command = self.get(|table| &table.command).unwrap_or_default();
        if command.first().is_none_or(String::is_empty) {
            let example = r#"such as command = ["python3", "app.py"], or else an `image`, a `container` or a `url`"#;
            return Err(self.error("command", format_args!("expected the program to run, {example}")));
        }
        let directory = self.source.folder().join(self.get(|table| &table.directory).unwrap_or_default());
        if !directory.is_dir() {
            return Err(
                self.error("directory", format_args!("expected a folder that exists, found {}", directory.display()))
            );
        }
        let (env, secret_env) = self.environment()?;
        if env.contains_key("PORT") {
            return Err(self.error("env", "expected no PORT: the gateway picks one for each instance"));
        }
        // A `port` in `[defaults]` is for containers, since programs could not all have the same one.
        Ok(Program { command, env, secret_env, directory, port: self.own.port.map(u16::from) })
    }

    fn container(&self) -> Result<Container> {
        let name = self.get(|table| &table.container).unwrap_or_default();
        if !is_docker_name(&name) {
            return Err(self.error("container", format_args!("expected the name of a container, found {name:?}")));
        }
        Ok(Container { name, port: self.get(|table| &table.port).map(u16::from), is_implied: false })
    }

    fn image(&self, name: ImageName, settings: &Settings) -> Result<Image> {
        let (env, secret_env) = self.environment()?;
        let secret_files = self.secrets("secrets", |table| &table.secrets)?;
        secret_files
            .keys()
            .try_for_each(|name| Secret::check_name(name))
            .map_err(|expected| self.error("secrets", expected))?;
        let (memory_mb, cpus) = (settings.memory_mb, self.get(|table| &table.cpus));
        if memory_mb.is_some_and(|megabytes| megabytes < Image::MIN_MEMORY_MB) {
            return Err(
                self.error("memory_mb", format_args!("expected at least {} for a container", Image::MIN_MEMORY_MB))
            );
        }
        if cpus.is_some_and(|cpus| !(0.01..=4096.0).contains(&cpus)) {
            return Err(self.error("cpus", "expected 0.01 to 4096 cores"));
        }
        let networks = self.get(|table| &table.networks).unwrap_or_default();
        networks
            .iter()
            .try_for_each(|network| check_network(network))
            .map_err(|expected| self.error("networks", expected))?;
        let volumes = self.get(|table| &table.volumes).unwrap_or_default();
        Ok(Image {
            name,
            port: self.get(|table| &table.port).map(u16::from),
            sets_port_env: true,
            entrypoint: self.get(|table| &table.entrypoint),
            args: self.get(|table| &table.args),
            env,
            secret_env,
            secret_files,
            memory_mb,
            millicpus: cpus.map(|cpus| (cpus * 1000.0).round() as u32),
            shm_mb: self.get(|table| &table.shm_mb).map(u32::from),
            volumes: volumes.iter().map(|volume| self.volume(volume)).collect::<Result<_>>()?,
            networks,
            gpus: self.gpus()?,
            read_only: self.get(|table| &table.read_only).unwrap_or(false),
            ..Image::default()
        })
    }

    fn environment(&self) -> Result<(BTreeMap<String, String>, BTreeMap<String, Secret>)> {
        let env: BTreeMap<_, _> = self.defaults.env.clone().into_iter().chain(self.own.env.clone()).collect();
        let secret_env = self.secrets("secret_env", |table| &table.secret_env)?;
        for (key, mut names) in [("env", Vec::from_iter(env.keys())), ("secret_env", Vec::from_iter(secret_env.keys()))]
        {
            names.retain(|name| name.is_empty() || name.contains(['=', '\0']));
            if !names.is_empty() {
                return Err(self.error(key, "expected names of variables, without `=`"));
            }
        }
        Ok((env, secret_env))
    }

    fn secrets(
        &self,
        key: &str,
        paths: fn(&FunctionTable) -> &BTreeMap<String, PathBuf>,
    ) -> Result<BTreeMap<String, Secret>> {
        let paths: BTreeMap<_, _> = paths(self.defaults).iter().chain(paths(self.own)).collect();
        let read = |(name, path): (&String, &PathBuf)| {
            let secret = read_secret(&self.source.folder().join(path));
            Ok((name.clone(), secret.map_err(|cause| self.error(key, format_args!("for {name}, {cause}")))?))
        };
        paths.into_iter().map(read).collect()
    }

    /// Parses a volume. As in Compose, a source that begins with `.` is relative to the config file's folder.
    fn volume(&self, volume: &str) -> Result<String> {
        match volume.split_once(':').filter(|(source, target)| !source.is_empty() && target.starts_with('/')) {
            None => Err(self.error("volumes", format_args!(r#"expected "SOURCE:/TARGET[:ro]", found {volume:?}"#))),
            Some((source, target)) if source.starts_with('.') => match self.source.folder().join(source).canonicalize()
            {
                Ok(source) => Ok(format!("{}:{target}", source.display())),
                Err(error) => Err(self.error("volumes", format_args!("cannot find {source}: {error}"))),
            },
            Some(_) => Ok(volume.to_owned()),
        }
    }

    fn gpus(&self) -> Result<Option<Gpus>> {
        Ok(match self.get(|table| &table.gpus) {
            None | Some(GpusKey::Count(0)) => None,
            Some(GpusKey::Count(count)) => Some(Gpus::Count(count)),
            Some(GpusKey::Devices(ids)) => (!ids.is_empty()).then_some(Gpus::Devices(ids)),
            Some(GpusKey::Word(word)) if word.eq_ignore_ascii_case("all") => Some(Gpus::All),
            Some(GpusKey::Word(_)) => {
                return Err(self.error("gpus", r#"expected "all", a count, or a list such as ["0", "2"]"#));
            }
        })
    }
}

fn is_docker_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}

pub(crate) fn check_network(name: &str) -> Result<(), String> {
    if is_docker_name(name) && !["host", "none"].contains(&name) {
        return Ok(());
    }
    Err(format!("expected the name of a network that gives each container an address, found {name:?}"))
}
