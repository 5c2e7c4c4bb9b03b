//! In a cluster, Kubernetes holds what has been deployed, and every gateway reads it from there.

mod annotated;
mod changes;
mod manifest;

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Result, ensure};
use parking_lot::Mutex;
use preheat_backends::{Kubernetes, Pod, Secret};
use preheat_cluster::{Access, Cluster};
use preheat_gateway::{HostName, Member, Peers};

use crate::state_folder::StateFolder;
use crate::vault::{PEER_KEY_FILE, generate_key};

pub(crate) use self::annotated::Found;

const MIN_PEER_KEY: usize = 16;

/// Why a function in a cluster cannot have `depends_on`.
pub const DEPENDS_ON_NOT_IN_CLUSTER: &str =
    "a function on Kubernetes cannot have `depends_on`, because another gateway may own its dependency";

/// How a gateway uses Kubernetes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ClusterOptions {
    /// The cluster and the namespaces in which the gateway looks for functions.
    pub access: Access,
    /// The namespace in which the API creates Deployments and Secrets. `None` disables deploying.
    pub deploy_to: Option<String>,
    /// The Service that lists the gateways, if there can be several.
    pub gateways: Option<String>,
    /// The domains in which an annotation may claim hosts.
    pub domains: Vec<HostName>,
}

pub(crate) struct InCluster {
    pub(crate) kubernetes: Arc<Kubernetes>,
    deploy_to: Option<String>,
    domains: Vec<HostName>,
    peer_key: Option<Secret>,
    last_owners: Mutex<Vec<Member>>,
    /// The error last reported for each Deployment, by uid.
    reported_errors: Mutex<HashMap<String, String>>,
}

impl InCluster {
    pub(crate) async fn new(options: ClusterOptions, folder: &StateFolder) -> Result<Self> {
        let ClusterOptions { access, deploy_to, gateways, domains } = options;
        let cluster = Cluster::new(&access).await?;
        if let Some(namespace) = &deploy_to {
            ensure!(
                cluster.covers(namespace),
                "`kubernetes.deploy_to` is {namespace}, which is not among `namespaces`"
            );
        }
        let key = gateways.as_ref().map(|_| folder.read_or_write(PEER_KEY_FILE, generate_key)).transpose()?;
        let is_long = key.as_ref().is_none_or(|key| key.len() >= MIN_PEER_KEY);
        ensure!(is_long, "{} must hold at least {MIN_PEER_KEY} characters", folder.path(PEER_KEY_FILE).display());
        Ok(Self {
            kubernetes: Arc::new(Kubernetes::new(cluster, gateways)),
            deploy_to,
            domains,
            peer_key: key.map(|key| Secret::new(key.as_bytes())),
            last_owners: Mutex::default(),
            reported_errors: Mutex::default(),
        })
    }

    /// Returns the gateways that share the functions. While none is ready, as during an uninstall, each keeps its own
    /// functions instead of taking over all of them.
    pub(crate) fn peers(&self) -> Option<Peers> {
        let ((pods, epoch), me) = (self.kubernetes.gateways()?, preheat_cluster::own_name());
        let member = |pod: &Pod| Member { name: pod.name.clone(), address: pod.address };
        let ready = Vec::from_iter(pods.iter().filter(|pod| pod.is_ready).map(member));
        let (is_listed, mut owners) = (ready.iter().any(|owner| owner.name == me), self.last_owners.lock());
        if !ready.is_empty() && *owners != ready {
            tracing::info!("the gateways are {}", Vec::from_iter(ready.iter().map(|owner| &*owner.name)).join(", "));
            *owners = ready;
        }
        let all = pods.iter().map(member).collect();
        Some(Peers { me, owners: owners.clone(), all, is_listed, epoch, key: self.peer_key.clone()? })
    }
}
