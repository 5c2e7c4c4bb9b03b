//! The management API, which is that of an OpenFaaS gateway, the catalog of functions behind it, and the
//! dashboard, which also works without a gateway.

mod api;
mod catalog;
mod cluster;
mod credentials;
mod dashboard;
mod deployment;
mod error;
mod insight;
mod openapi;
mod spec;
mod state_folder;
mod vault;

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;

use preheat_backends::Backends;
use preheat_gateway::Control;
use preheat_storage::Store;

use crate::catalog::Catalog;
use crate::cluster::InCluster;
use crate::credentials::Credentials;
use crate::state_folder::StateFolder;
use crate::vault::Vault;

pub use cluster::ClusterOptions;
pub use credentials::password_file;
pub use dashboard::{Dashboard, DashboardSetup};
pub use error::Error;
pub use insight::{Checkpoint, Checkpoints, Explanation, Insight, Status};
pub use spec::{Configured, FunctionSpec};
pub use state_folder::{DERIVED_FILES, MOVED_FROM_FILE, STATE_FILES, moved_from};
pub use vault::{gateway_cipher, stored_cipher};

/// Where this machine reaches a listener of its own.
pub fn reachable(listen: SocketAddr) -> SocketAddr {
    if listen.ip().is_unspecified() { (Ipv4Addr::LOCALHOST, listen.port()).into() } else { listen }
}

/// Keeps a gateway serving the functions of the config file and those that were deployed. Cheap to clone.
#[derive(Clone)]
pub struct Console {
    catalog: Arc<Catalog>,
    /// Without them every management route is refused.
    credentials: Option<Arc<Credentials>>,
    control: Control,
    store: Store,
}

impl Console {
    /// Gives the gateway its functions. The credentials in `state_folder` are made if they are not there.
    pub async fn start(
        configured: Configured,
        state_folder: PathBuf,
        cluster: Option<ClusterOptions>,
        control: Control,
        store: Store,
    ) -> anyhow::Result<Self> {
        let folder = StateFolder::new(state_folder);
        let cluster = match cluster {
            Some(options) => Some(InCluster::new(options, &folder).await?),
            None => None,
        };
        let credentials = Credentials::open(&folder)
            .inspect_err(|error| tracing::warn!("the management API is closed: {error:#}"))
            .ok();
        let warn = |error: anyhow::Error| tracing::warn!("stored secrets cannot be used: {error:#}");
        let vault = cluster.is_none().then(|| Vault::open(&folder).map_err(warn).ok()).flatten();
        let owner = folder.identity().unwrap_or_else(|_| store.database().to_string());
        let backends = Backends::new(owner, configured.docker.clone());
        let backends = backends.in_cluster(cluster.as_ref().map(|cluster| cluster.kubernetes.clone()));
        let catalog = Catalog::start(configured, backends, vault, cluster, control.clone(), store.clone()).await;
        Ok(Self { catalog, credentials: credentials.map(Arc::new), control, store })
    }

    /// Takes a config file that has been read again.
    pub async fn reconfigure(&self, configured: Configured) {
        self.catalog.reconfigure(configured).await;
    }

    /// `/system/*`.
    pub fn routes(&self) -> axum::Router {
        api::router(self.clone())
    }

    /// The gateway is about to stop, so it scales no Deployment down any more.
    pub fn leave(&self) {
        self.catalog.cluster.iter().for_each(|cluster| cluster.kubernetes.leave());
    }

    /// Never returns. It follows the cluster, or loads the deployments once the database answers, and removes
    /// left-over containers.
    pub async fn maintain(&self) {
        self.catalog.maintain().await;
    }
}
