//! Creates a container from an image for each instance, and removes it afterwards.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::{Result, anyhow};
use bollard::models::{
    ContainerCreateBody, DeviceRequest, EndpointSettings, HostConfig, NetworkConnectRequest, NetworkingConfig,
    PortBinding,
};
use bollard::query_parameters::{CreateContainerOptions, UploadToContainerOptions};
use parking_lot::Mutex;
use preheat_core::Exit;

use super::engine::{Claim, Engine, readable_error};
use super::listed::{ListedContainer, OWNER_LABEL};
use super::{address, watch};
use crate::output::Mask;
use crate::tasks::{InstanceContext, Runner};
use crate::{ImageName, Secret, Survivor};

const FUNCTION_LABEL: &str = "preheat.function";
const VERSION_LABEL: &str = "preheat.version";
const MAX_CONFINED_PROCESSES: i64 = 4096;

/// The settings from which a function's containers are created.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Image {
    /// The name of the image.
    pub name: ImageName,
    /// The port inside the container. The default is the port that the image exposes, or else 8080.
    pub port: Option<u16>,
    /// Whether the container gets its port as `$PORT`, unless the image or `env` already sets that variable.
    pub sets_port_env: bool,
    /// Overrides the image's entrypoint.
    pub entrypoint: Option<Vec<String>>,
    /// Overrides the image's command.
    pub args: Option<Vec<String>>,
    /// Variables that are added to the image's environment.
    pub env: BTreeMap<String, String>,
    /// Secret variables that are added to the environment. Their values are masked in the output.
    pub secret_env: BTreeMap<String, Secret>,
    /// Secrets that become files in `/var/openfaas/secrets`. Their contents are masked in the output.
    pub secret_files: BTreeMap<String, Secret>,
    /// The limit on memory.
    pub memory_mb: Option<u32>,
    /// The limit on processor time, in thousandths of a core.
    pub millicpus: Option<u32>,
    /// The size of `/dev/shm`.
    pub shm_mb: Option<u32>,
    /// Volume mounts, in Docker's form `SOURCE:TARGET[:OPTIONS]`.
    pub volumes: Vec<String>,
    /// The networks to join, which must already exist.
    pub networks: Vec<String>,
    /// The GPUs that each container can use.
    pub gpus: Option<Gpus>,
    /// Whether the file system is read-only, except for `/tmp` and the volumes.
    pub read_only: bool,
    /// Whether the container is barred from gaining privileges and has a limit on its number of processes.
    pub hardened: bool,
}

/// A container's GPUs.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Gpus {
    /// All GPUs.
    All,
    /// This number of GPUs, starting from the first.
    Count(u32),
    /// The GPUs with these indexes or UUIDs.
    Devices(Vec<String>),
}

impl Image {
    /// The lowest memory limit that Docker accepts.
    pub const MIN_MEMORY_MB: u32 = 6;

    fn host_config(&self) -> HostConfig {
        let bytes = |megabytes: u32| i64::from(megabytes) << 20;
        HostConfig {
            memory: self.memory_mb.map(bytes),
            memory_swap: self.memory_mb.map(bytes),
            nano_cpus: self.millicpus.map(|millicpus| i64::from(millicpus) * 1_000_000),
            shm_size: self.shm_mb.map(bytes),
            binds: Some(self.volumes.clone()),
            device_requests: self.gpus.as_ref().map(|gpus| vec![gpus.request()]),
            readonly_rootfs: Some(self.read_only),
            tmpfs: self.read_only.then(|| HashMap::from([("/tmp".into(), "rw,mode=1777".into())])),
            security_opt: self.hardened.then(|| vec!["no-new-privileges".into()]),
            pids_limit: self.hardened.then_some(MAX_CONFINED_PROCESSES),
            ..HostConfig::default()
        }
    }

    fn secrets_archive(&self) -> Result<Vec<u8>> {
        let mut archive = tar::Builder::new(Vec::new());
        for (name, secret) in &self.secret_files {
            let mut header = tar::Header::new_gnu();
            header.set_mode(0o444);
            header.set_size(secret.expose().len() as u64);
            archive.append_data(&mut header, name, secret.expose())?;
        }
        Ok(archive.into_inner()?)
    }
}

impl Gpus {
    fn request(&self) -> DeviceRequest {
        let (count, device_ids) = match self {
            Self::All => (Some(-1), None),
            Self::Count(count) => (Some(i64::from(*count)), None),
            Self::Devices(ids) => (None, Some(ids.clone())),
        };
        DeviceRequest { count, device_ids, capabilities: Some(vec![vec!["gpu".into()]]), ..DeviceRequest::default() }
    }
}

pub(crate) struct ImageRunner {
    engine: Arc<Engine>,
    function: Arc<str>,
    image: Arc<Image>,
    version: u64,
    /// The id of the image that the last container was created from. A rollback uses this id, because the next version
    /// may have moved the tag.
    last_image: Mutex<Option<String>>,
    is_superseded: AtomicBool,
}

impl Runner for ImageRunner {
    async fn run(&self, instance: &InstanceContext) -> Result<Exit> {
        let claim = if let Some(name) = instance.survivor.clone() {
            Claim { engine: &self.engine, name }
        } else if let Some(pulled) = instance.stop.run_until_cancelled(self.engine.pull(&self.image.name, false)).await
        {
            pulled.map_err(|cause| anyhow!(cause))?;
            self.engine.claim(format!("preheat-{}-{:012x}", self.function, rand::random::<u64>() >> 16)).await
        } else {
            return Ok(Exit::Code(0));
        };
        let running = async {
            if instance.survivor.is_none() {
                self.create(&claim.name, instance.observer.purpose().is_dependency).await?;
            }
            let mask = Mask::new(self.image.secret_env.values().chain(self.image.secret_files.values()));
            watch::run(&claim, None, mask, instance, async || true).await
        };
        let exit = running.await;
        claim.remove().await;
        exit
    }

    fn survivors(&self, with_frozen: bool) -> Vec<Survivor> {
        let has = |listed: &ListedContainer, label: &str, value: &str| {
            listed.labels.get(label).is_some_and(|own| own == value)
        };
        let found = self.engine.claim_found(|listed| {
            has(listed, OWNER_LABEL, &self.engine.owner)
                && has(listed, FUNCTION_LABEL, &self.function)
                && (with_frozen || !listed.is_paused)
        });
        let version = self.version.to_string();
        let survivor =
            |listed: ListedContainer| Survivor { is_current: has(&listed, VERSION_LABEL, &version), name: listed.name };
        found.into_iter().map(survivor).collect()
    }

    fn superseded(&self) {
        self.is_superseded.store(true, Relaxed);
    }

    fn outlives_gateway(&self) -> bool {
        self.engine.options().keep_on_exit
    }
}

impl ImageRunner {
    pub(crate) fn new(engine: Arc<Engine>, function: Arc<str>, image: Arc<Image>, version: u64) -> Self {
        Self { engine, function, image, version, last_image: Mutex::default(), is_superseded: false.into() }
    }

    async fn create(&self, name: &str, is_dependency: bool) -> Result<()> {
        let (docker, options, image) = (self.engine.client()?, self.engine.options(), &*self.image);
        let pinned = self.last_image.lock().clone().filter(|_| self.is_superseded.load(Relaxed));
        let reference = pinned.unwrap_or_else(|| image.name.to_string());
        let inspected = docker.inspect_image(&reference).await.map_err(readable_error)?;
        *self.last_image.lock() = inspected.id;
        let image_config = inspected.config.unwrap_or_default();
        let port = image.port.unwrap_or_else(|| address::choose_port(image_config.exposed_ports.as_deref()));
        let network = image.networks.first().or(options.network.as_ref()).map_or("bridge", String::as_str);
        let is_published = options.publish_ports || !address::is_on_network(&self.engine, network).await?;
        let on_loopback = PortBinding { host_ip: Some("127.0.0.1".into()), host_port: None };

        let mut env = image.env.clone();
        if image.sets_port_env && !image_config.env.iter().flatten().any(|variable| variable.starts_with("PORT=")) {
            env.entry("PORT".into()).or_insert(port.to_string());
        }
        let mut limits = image.host_config();
        // Docker refuses a limit above what the machine has.
        if image.millicpus > Some(1000) {
            let cores = docker.info().await.map_err(readable_error)?.ncpu.unwrap_or(1);
            limits.nano_cpus = limits.nano_cpus.min(Some(cores.saturating_mul(1_000_000_000)));
        }
        env.extend(image.secret_env.iter().map(|(name, secret)| (name.clone(), secret.expose_text())));
        let labels = [
            (OWNER_LABEL, self.engine.owner.clone()),
            (FUNCTION_LABEL, self.function.to_string()),
            (VERSION_LABEL, self.version.to_string()),
            (watch::PORT_LABEL, port.to_string()),
        ];
        let has_secrets = !image.secret_files.is_empty();
        // Dependants find it by the function's name. A deployed function gets no such name, since it could take that of
        // the gateway's own database.
        let endpoint = |network: &str| {
            let has_alias = is_dependency && !image.hardened && network != "bridge";
            has_alias.then(|| EndpointSettings { aliases: Some(vec![self.function.to_string()]), ..Default::default() })
        };
        let config = ContainerCreateBody {
            networking_config: endpoint(network)
                .map(|endpoint| NetworkingConfig { endpoints_config: Some([(network.to_owned(), endpoint)].into()) }),
            image: Some(reference),
            entrypoint: image.entrypoint.clone(),
            cmd: image.args.clone(),
            env: Some(env.iter().map(|(name, value)| format!("{name}={value}")).collect()),
            labels: Some(labels.into_iter().map(|(label, value)| (label.to_owned(), value)).collect()),
            exposed_ports: Some(vec![format!("{port}/tcp")]),
            // A volume accepts files even under a read-only root, and needs no path on the engine's host.
            volumes: has_secrets.then(|| vec![Secret::FOLDER.into()]),
            host_config: Some(HostConfig {
                network_mode: Some(network.to_owned()),
                port_bindings: is_published.then(|| HashMap::from([(format!("{port}/tcp"), Some(vec![on_loopback]))])),
                ..limits
            }),
            ..ContainerCreateBody::default()
        };
        let named = CreateContainerOptions { name: Some(name.to_owned()), ..CreateContainerOptions::default() };
        docker.create_container(Some(named), config).await.map_err(readable_error)?;

        for network in image.networks.iter().skip(1) {
            let joining = NetworkConnectRequest { container: name.to_owned(), endpoint_config: endpoint(network) };
            docker.connect_network(network, joining).await.map_err(readable_error)?;
        }
        if has_secrets {
            let destination =
                UploadToContainerOptions { path: Secret::FOLDER.into(), ..UploadToContainerOptions::default() };
            let archive = bollard::body_full(image.secrets_archive()?.into());
            docker.upload_to_container(name, Some(destination), archive).await.map_err(readable_error)?;
        }
        Ok(())
    }
}
