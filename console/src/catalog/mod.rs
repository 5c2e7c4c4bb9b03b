//! The catalog of all functions: those in the config file, which take precedence, and those that were deployed, or
//! found in the cluster or among Docker's containers.

mod changes;
mod compose;
mod discovery;
mod versions;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use preheat_backends::{Backends, ListedContainer, Runtime, Secret};
use preheat_core::start_order;
use preheat_gateway::{Control, Definition, GatewayConfig};
use preheat_storage::{Cipher, Store, StoredDeployment, Topic};
use tokio::sync::{Mutex, MutexGuard};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use self::versions::{Version, Versions};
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
    versions: HashMap<Arc<str>, Versions>,
    /// The containers that have Compose's labels or ours.
    containers: Vec<ListedContainer>,
    /// Why functions that labels ask for are not served as asked.
    problems: Vec<String>,
}

type Functions = BTreeMap<Arc<str>, FunctionSpec>;

impl Contents {
    pub(crate) fn in_config(&self, name: &str) -> Option<&FunctionSpec> {
        self.configured.functions.iter().find(|function| &*function.name == name)
    }

    /// Returns the functions that were deployed over the API.
    pub(crate) fn all_deployed(&self) -> impl Iterator<Item = &DeployedFunction> {
        self.deployed.values().chain(self.found.values().filter_map(|found| found.deployed.as_ref()))
    }

    pub(crate) fn served(&self) -> impl Iterator<Item = &FunctionSpec> + Clone {
        self.versions.values().map(|versions| &versions.current.declared)
    }

    /// Checks that a new or changed function has its dependencies, fits under the memory limits, and leaves room for
    /// the others.
    fn check(&self, function: &FunctionSpec) -> Result<()> {
        let all = [function].into_iter().chain(self.served().filter(|other| other.name != function.name));
        start_order(all.clone().map(|one| (&*one.name, &one.settings.depends_on[..])))
            .map_err(|bad| Error::Invalid(format!("the setting `depends_on`: {}", bad.cause)))?;
        // One that was deployed before there was a limit may lack a size, and must not block every later deployment.
        check_memory(
            &self.configured.rules,
            all.filter(|one| one.name == function.name || one.settings.memory_mb.is_some()),
        )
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
        let (mut survey_at, mut sweep_at, mut stored_problems) = (Instant::now(), Instant::now(), None);
        loop {
            if Instant::now() >= survey_at && self.uses_docker().await {
                self.backends.scan_docker().await;
                // A container that has lost its labels must not be adopted by its old function, and then stopped.
                let mut contents = self.contents.lock().await;
                if contents.containers != compose::relevant(self.backends.containers()) {
                    self.apply(&mut contents).await;
                }
                self.control.adopt_external_instances();
                survey_at = Instant::now() + SURVEY_INTERVAL;
            }
            if self.contents().await.is_ok_and(|contents| !contents.is_in_doubt) {
                self.store_problems(&mut stored_problems).await;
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

    /// Stores the problems with labels, if they have changed, so that `status` and the dashboard show them.
    async fn store_problems(&self, stored: &mut Option<String>) {
        let problems = self.contents.lock().await.problems.join("\n");
        if stored.as_ref() != Some(&problems)
            && let Ok(Ok(())) = timeout(SURVEY_INTERVAL, self.store.put_notice(Topic::Labels, &problems)).await
        {
            *stored = Some(problems);
        }
    }

    async fn uses_docker(&self) -> bool {
        let contents = self.contents.lock().await;
        contents.configured.discovers_containers || contents.served().any(|function| function.runtime.needs_docker())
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
                    let StoredDeployment { function, created, deployed, previous, .. } = stored;
                    contents.deployed.insert(function, DeployedFunction { deployment, created, deployed, previous });
                }
                Err(error) => tracing::warn!("the deployment of {} is damaged: {error}", stored.function),
            }
        }
        (contents.is_loaded, contents.is_in_doubt) = (true, false);
        Ok(())
    }

    async fn apply(&self, contents: &mut Contents) {
        let mut functions: Functions =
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
                    let earlier = contents.versions.get(&**name).map(|versions| &versions.current.declared);
                    let earlier = earlier.map(|declared| (declared.name.clone(), declared.clone()));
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
            function.runtime.needs_docker() && !contents.versions.contains_key(&function.name)
        };
        if contents.configured.discovers_containers || functions.values().any(is_new_in_docker) {
            self.backends.scan_docker().await;
        }
        contents.containers = compose::relevant(self.backends.containers());
        contents.add_containers(&mut functions);

        let rules = GatewayConfig {
            peers: self.cluster.as_ref().and_then(InCluster::peers),
            ..contents.configured.rules.clone()
        };
        let mut earlier = std::mem::take(&mut contents.versions);
        let define = |declared: FunctionSpec| {
            let is_ours = rules.peers.as_ref().is_none_or(|peers| peers.other_owner(&declared.name).is_none());
            let versions = self.update_versions(earlier.remove(&declared.name), declared, is_ours);
            let Version { declared: FunctionSpec { name, settings, http, .. }, backend } = versions.current.clone();
            contents.versions.insert(name.clone(), versions);
            Definition { name, settings, http, backend }
        };
        let definitions = functions.into_values().map(define).collect();
        self.control.apply(definitions, rules, contents.is_loaded);
    }
}

impl Contents {
    /// Adds the labelled containers and what Compose says that containers depend on. A function whose dependencies
    /// cannot be followed is left out.
    fn add_containers(&mut self, functions: &mut Functions) {
        let (declared, mut problems) = (BTreeSet::from_iter(functions.keys().cloned()), Vec::new());
        if self.configured.discovers_containers {
            let earlier = |container: &ListedContainer| {
                let is_labelled = |one: &&FunctionSpec| match &one.runtime {
                    Runtime::Container(own) => own.name == container.name && !own.is_implied,
                    _ => false,
                };
                self.served().find(is_labelled).cloned()
            };
            discovery::add_labelled(functions, &self.containers, &self.configured, earlier, &mut problems);
        }
        compose::add_dependencies(functions, &self.containers, &self.configured.default_settings);
        while let Err(bad) = start_order(functions.values().map(|one| (&*one.name, &one.settings.depends_on[..]))) {
            problems.push(format!("The function {} is not served: `depends_on`: {}", bad.function, bad.cause));
            functions.remove(&*bad.function);
        }
        compose::close_dependencies(functions, &self.containers, |name| !declared.contains(name));
        problems
            .iter()
            .filter(|problem| !self.problems.contains(problem))
            .for_each(|problem| tracing::warn!("{problem}"));
        self.problems = problems;
    }
}
