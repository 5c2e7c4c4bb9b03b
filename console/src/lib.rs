//! The OpenFaaS-compatible management API, the catalog of functions behind it, and the dashboard. The dashboard also
//! works without a gateway.

mod api;
mod catalog;
mod claims;
mod cluster;
mod credentials;
mod dashboard;
mod deployment;
mod error;
mod inspector;
mod memory_limits;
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
use serde::Serialize;
use tokio::sync::{mpsc, oneshot};
use utoipa::ToSchema;

use crate::catalog::Catalog;
use crate::cluster::InCluster;
use crate::credentials::Credentials;
use crate::state_folder::StateFolder;

pub use claims::{Claims, Conflict};
pub use cluster::{ClusterOptions, DEPENDS_ON_NOT_IN_CLUSTER};
pub use credentials::password_file;
pub use dashboard::{Dashboard, DashboardSetup};
pub use error::Error;
pub use inspector::{Checkpoint, Checkpoints, Explanation, Inspector, Status, WakeExplanation};
pub use memory_limits::{MemoryConflict, check_memory};
pub use spec::{FunctionSpec, ServingConfig};
pub use state_folder::{DERIVED_FILES, MOVED_FROM_FILE, STATE_FILES, moved_from};
pub use vault::{gateway_cipher, stored_cipher};

/// Returns the address at which this machine can reach its own listener.
pub fn reachable(listen: SocketAddr) -> SocketAddr {
    if listen.ip().is_unspecified() { (Ipv4Addr::LOCALHOST, listen.port()).into() } else { listen }
}

/// The result of a reload of the config file.
#[derive(Serialize, ToSchema)]
pub struct Reloaded {
    /// How many functions the file has.
    pub functions: usize,
    /// Whether the containers that have labels are functions too.
    pub discovers_containers: bool,
    /// Set if the file has changes that only a restart applies.
    pub warning: Option<&'static str>,
}

/// Takes the result of a reload that was asked for over the API, or the reason why it was refused.
pub type ReloadReply = oneshot::Sender<Result<Reloaded, String>>;

/// Supplies a gateway with the configured and the deployed functions. A `Console` is cheap to clone.
#[derive(Clone)]
pub struct Console {
    catalog: Arc<Catalog>,
    /// The admin's credentials. If this is `None`, every management request is refused.
    credentials: Option<Arc<Credentials>>,
    control: Control,
    store: Store,
    reloads: mpsc::Sender<ReloadReply>,
}

impl Console {
    /// Gives the gateway its functions, and creates the credentials in `state_folder` if they are missing.
    pub async fn start(
        configured: ServingConfig,
        state_folder: PathBuf,
        cluster: Option<ClusterOptions>,
        control: Control,
        store: Store,
        reloads: mpsc::Sender<ReloadReply>,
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
        let cipher = cluster.is_none().then(|| vault::secrets_cipher(&folder).map_err(warn).ok()).flatten();
        let owner = folder.identity().unwrap_or_else(|_| store.database().to_string());
        let backends = Backends::new(owner, configured.docker.clone());
        let backends = backends.in_cluster(cluster.as_ref().map(|cluster| cluster.kubernetes.clone()));
        let catalog = Catalog::start(configured, backends, cipher, cluster, control.clone(), store.clone()).await;
        Ok(Self { catalog, credentials: credentials.map(Arc::new), control, store, reloads })
    }

    /// Applies a reloaded config file.
    pub async fn reconfigure(&self, configured: ServingConfig) {
        self.catalog.reconfigure(configured).await;
    }

    /// Returns the routes of the management API, `/system/*`.
    pub fn routes(&self) -> axum::Router {
        api::router(self.clone())
    }

    /// Stops scaling Deployments down, because the gateway is about to exit.
    pub fn leave(&self) {
        self.catalog.cluster.iter().for_each(|cluster| cluster.kubernetes.leave());
    }

    /// Watches the cluster or, outside one, loads the deployments once the database answers and removes leftover
    /// containers. This never returns.
    pub async fn maintain(&self) {
        self.catalog.maintain().await;
    }
}
