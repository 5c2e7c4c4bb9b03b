//! The catalog of all functions: those in the config file, which take precedence, and those that were deployed or found
//! in the cluster.

mod changes;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use preheat_backends::{Backend, Backends, Secret};
use preheat_gateway::{Control, Definition, GatewayConfig};
use preheat_storage::{Cipher, Store};
use tokio::sync::{Mutex, MutexGuard};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::cluster::{Found, InCluster};
use crate::deployment::{DeployedFunction, Secrets};
use crate::error::{Error, Result};
use crate::{FunctionSpec, MemoryConflict, ServingConfig, check_memory};

const FIRST_LOAD_TIMEOUT: Duration = Duration::from_secs(2);
const RETRY_INTERVAL: Duration = Duration::from_millis(500);
/// Cluster changes within this interval are applied together.
const CHANGE_INTERVAL: Duration = Duration::from_millis(100);
/// How soon a container that someone else has started is noticed.
const SURVEY_INTERVAL: Duration = Duration::from_secs(2);
const SWEEP_INTERVAL: Duration = Duration::from_secs(60);

pub(crate) struct Catalog {
    contents: Mutex<Contents>,
    backends: Backends,
    cipher: Option<Cipher>,
    pub(crate) cluster: Option<InCluster>,
    control: Control,
    store: Store,
}

#[derive(Default)]
pub(crate) struct Contents {
    pub(crate) configured: ServingConfig,
    pub(crate) deployed: BTreeMap<String, DeployedFunction>,
    secrets: Secrets,
    pub(crate) found: BTreeMap<String, Found>,
    is_loaded: bool,
    /// Whether a write has failed that the database may still have committed.
    is_in_doubt: bool,
    /// Each function's backend. It is reused while the function is unchanged, because creating one looks up its image.
    backend_cache: HashMap<Arc<str>, CachedBackend>,
}

struct CachedBackend {
    declared: FunctionSpec,
    backend: Arc<dyn Backend>,
    /// Whether this gateway owns the function.
    is_ours: bool,
}

impl Contents {
    pub(crate) fn in_config(&self, name: &str) -> Option<&FunctionSpec> {
        self.configured.functions.iter().find(|function| &*function.name == name)
    }

    /// Returns the functions that were deployed over the API.
    pub(crate) fn all_deployed(&self) -> impl Iterator<Item = &DeployedFunction> {
        self.deployed.values().chain(self.found.values().filter_map(|found| found.deployed.as_ref()))
    }

    /// Checks that a new or changed function fits under the memory limits, and leaves room for the others.
    fn check_memory(&self, function: &FunctionSpec) -> Result<()> {
        let others = self.backend_cache.values().map(|cached| &cached.declared);
        // One that was deployed before there was a limit may lack a size, and must not block every later deployment.
        let others = others.filter(|other| other.name != function.name && other.settings.memory_mb.is_some());
        check_memory(&self.configured.rules, [function].into_iter().chain(others))
            .map_err(|MemoryConflict { key, cause, .. }| Error::Invalid(format!("the setting `{key}`: {cause}")))
    }

    fn to_spec(&self, deployed: &DeployedFunction) -> Result<FunctionSpec> {
        deployed.deployment.to_spec(&self.configured, &self.secrets, deployed.deployed)
    }
}

impl Catalog {
    pub(crate) async fn start(
        configured: ServingConfig,
        backends: Backends,
        cipher: Option<Cipher>,
        cluster: Option<InCluster>,
        control: Control,
        store: Store,
    ) -> Arc<Self> {
        let contents = Mutex::new(Contents { configured, ..Contents::default() });
        let catalog = Arc::new(Self { contents, backends, cipher, cluster, control, store });
        let mut contents = catalog.contents.lock().await;
        if catalog.store.is_open() && catalog.cluster.is_none() {
            let _ = timeout(FIRST_LOAD_TIMEOUT, catalog.load(&mut contents)).await;
        }
        catalog.apply(&mut contents).await;
        drop(contents);
        catalog
    }

    pub(crate) async fn reconfigure(&self, configured: ServingConfig) {
        let mut contents = self.contents.lock().await;
        self.backends.configure(configured.docker.clone());
        contents.configured = configured;
        self.apply(&mut contents).await;
    }

    pub(crate) async fn maintain(&self) {
        if let Some(InCluster { kubernetes, .. }) = &self.cluster {
            let applying = async {
                loop {
                    kubernetes.changed().await;
                    if kubernetes.is_listed() {
                        let mut contents = self.contents.lock().await;
                        contents.is_loaded = true;
                        self.apply(&mut contents).await;
                        drop(contents);
                        sleep(CHANGE_INTERVAL).await;
                    }
                }
            };
            // The watch runs in its own task, so that pod events arrive while a long list of functions is applied.
            let kubernetes = kubernetes.clone();
            let _following = AbortOnDropHandle::new(tokio::spawn(async move { kubernetes.follow().await }));
            return applying.await;
        }
        let (mut survey_at, mut sweep_at) = (Instant::now(), Instant::now());
        loop {
            if Instant::now() >= survey_at && self.uses_docker().await {
                self.backends.scan_docker().await;
                self.control.adopt_external_instances();
                survey_at = Instant::now() + SURVEY_INTERVAL;
            }
            if self.contents().await.is_ok_and(|contents| !contents.is_in_doubt) {
                if Instant::now() >= sweep_at {
                    self.backends.sweep_docker().await;
                    sweep_at = Instant::now() + SWEEP_INTERVAL;
                }
            // Probe the database before taking the lock, so that an outage does not block a reload.
            } else if self.store.last_report().await.is_ok() {
                let mut contents = self.contents.lock().await;
                if self.load(&mut contents).await.is_ok() {
                    self.apply(&mut contents).await;
                }
            }
            sleep(RETRY_INTERVAL).await;
        }
    }

    async fn uses_docker(&self) -> bool {
        self.contents.lock().await.backend_cache.values().any(|cached| cached.declared.runtime.needs_docker())
    }

    pub(crate) async fn contents(&self) -> Result<MutexGuard<'_, Contents>> {
        let contents = Some(self.contents.lock().await).filter(|contents| contents.is_loaded);
        let source = if self.cluster.is_some() { "Kubernetes" } else { "the database" };
        contents.ok_or_else(|| Error::Unavailable(format!("the deployments are not known until {source} answers")))
    }

    async fn load(&self, contents: &mut Contents) -> Result<()> {
        let (deployments, secrets) = (self.store.deployments().await?, self.store.secrets().await?);
        let unseal = |(name, sealed): (String, Vec<u8>)| {
            let bytes = self.cipher.as_ref().and_then(|cipher| cipher.unseal(&name, &sealed));
            (name, bytes.as_deref().map(Secret::new))
        };
        contents.secrets = secrets.into_iter().map(unseal).collect();
        contents.deployed.clear();
        for stored in deployments {
            match serde_json::from_str(&stored.spec) {
                Ok(deployment) => {
                    let deployed = DeployedFunction { deployment, created: stored.created, deployed: stored.deployed };
                    contents.deployed.insert(stored.function, deployed);
                }
                Err(error) => tracing::warn!("the deployment of {} is damaged: {error}", stored.function),
            }
        }
        (contents.is_loaded, contents.is_in_doubt) = (true, false);
        Ok(())
    }

    async fn apply(&self, contents: &mut Contents) {
        let mut functions: BTreeMap<_, _> =
            contents.configured.functions.iter().map(|function| (function.name.clone(), function.clone())).collect();
        for (name, deployed) in &contents.deployed {
            match contents.to_spec(deployed) {
                _ if functions.contains_key(&**name) => {
                    tracing::warn!(
                        "the deployed function {name} is ignored, because the config file has one of that name"
                    )
                }
                Ok(function) => drop(functions.insert(function.name.clone(), function)),
                Err(error) => {
                    let earlier = contents
                        .backend_cache
                        .get(&**name)
                        .map(|cached| (cached.declared.name.clone(), cached.declared.clone()));
                    let outcome = if earlier.is_some() { "keeps its previous version" } else { "is not served" };
                    tracing::warn!("the deployed function {name} {outcome}: {error}");
                    functions.extend(earlier);
                }
            }
        }
        if let Some(cluster) = self.cluster.as_ref().filter(|_| contents.is_loaded) {
            contents.found = cluster.find(&contents.configured, std::mem::take(&mut contents.found));
            functions
                .extend(contents.found.values().map(|found| (found.declared.name.clone(), found.declared.clone())));
        }
        let is_new_in_docker = |function: &FunctionSpec| {
            function.runtime.needs_docker() && !contents.backend_cache.contains_key(&function.name)
        };
        if functions.values().any(is_new_in_docker) {
            self.backends.scan_docker().await;
        }

        let rules = GatewayConfig {
            peers: self.cluster.as_ref().and_then(InCluster::peers),
            ..contents.configured.rules.clone()
        };
        let mut previous = std::mem::take(&mut contents.backend_cache);
        let define = |declared: FunctionSpec| {
            let FunctionSpec { name, settings, http, runtime, release } = declared.clone();
            let is_ours = rules.peers.as_ref().is_none_or(|peers| peers.other_owner(&name).is_none());
            let same = previous
                .remove(&name)
                .filter(|cached| (cached.declared.version(), cached.is_ours) == (declared.version(), is_ours));
            let backend =
                same.map_or_else(|| self.backends.backend(&name, &runtime, &release), |cached| cached.backend);
            contents.backend_cache.insert(name.clone(), CachedBackend { declared, backend: backend.clone(), is_ours });
            Definition { name, settings, http, backend }
        };
        let definitions = functions.into_values().map(define).collect();
        self.control.apply(definitions, rules, contents.is_loaded);
    }
}
