//! Runs functions as the pods of Deployments.

mod backend;
mod endpoints;
mod failure;
mod pod_map;
mod replicas;
mod rollout;
mod workload;

use std::collections::HashMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use parking_lot::{Mutex, RwLock};
use preheat_cluster::{Cache, Cluster, Key};
use tokio::sync::Notify;

use self::endpoints::{Endpoints, Slice};

pub(crate) use self::backend::PodsBackend;
pub use self::endpoints::Pod;
pub use self::workload::{Target, Workload, wake_all};

/// What a gateway knows of its cluster. Two watches serve all functions.
pub struct Kubernetes {
    cluster: Cluster,
    workloads: Cache<Deployment, Workload>,
    slices: Cache<EndpointSlice, Slice>,
    endpoints: RwLock<Endpoints>,
    /// The last revision of each Deployment that was seen to work.
    good_revisions: Mutex<HashMap<Key, String>>,
    /// The controllers to wake, keyed by the Deployment or Service that they watch.
    listeners: Mutex<HashMap<Key, Vec<Weak<Notify>>>>,
    /// The Service of the gateways themselves, which may be in a namespace without functions.
    gateways: Option<(String, Cache<EndpointSlice, Slice>)>,
    changed: Notify,
    is_leaving: AtomicBool,
}

impl Kubernetes {
    /// Creates an empty view, which [`follow`](Self::follow) fills. `gateways` names the gateways' own Service.
    pub fn new(cluster: Cluster, gateways: Option<String>) -> Self {
        Self {
            cluster,
            workloads: Cache::new(Workload::read),
            slices: Cache::new(Slice::read),
            endpoints: RwLock::default(),
            good_revisions: Mutex::default(),
            listeners: Mutex::default(),
            gateways: gateways.map(|service| (service, Cache::new(Slice::read))),
            changed: Notify::new(),
            is_leaving: false.into(),
        }
    }

    /// Returns the client, for making other requests.
    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    /// Watches the cluster and keeps this view current. It never returns.
    pub async fn follow(&self) {
        let workloads = self.workloads.run(&self.cluster, "", |key, old, new| {
            if old.map(|old| &old.subject) != new.map(|new| &new.subject) {
                self.good_revisions.lock().remove(key);
            }
            if let Some(revision) = new.and_then(|new| new.rollout.good_revision()) {
                self.good_revisions.lock().insert(key.clone(), revision.clone());
            }
            self.notify_listeners(key);
            if !matches!((old, new), (Some(old), Some(new)) if old.has_same_spec(new)) {
                self.changed.notify_one();
            }
        });
        let slices = self.slices.run(&self.cluster, endpoints::SERVICE_LABEL, |key, old, new| {
            self.endpoints.write().replace(key, old, new);
            old.into_iter()
                .chain(new)
                .for_each(|slice| self.notify_listeners(&Key::new(&key.namespace, &slice.service)));
            if old.or(new).is_none() {
                self.changed.notify_one();
            }
        });
        let gateways = async {
            let Some((service, slices)) = &self.gateways else { return };
            let (home, labels) =
                (self.cluster.within(self.cluster.own_namespace()), format!("{}={service}", endpoints::SERVICE_LABEL));
            slices.run(&home, &labels, |_, _, _| self.changed.notify_one()).await;
        };
        tokio::join!(workloads, slices, gateways);
    }

    /// Completes when the functions or the gateways may have changed since the last call. Only one task may wait on it.
    pub async fn changed(&self) {
        self.changed.notified().await;
    }

    /// Whether every watch has finished its first list.
    pub fn is_listed(&self) -> bool {
        self.workloads.is_listed()
            && self.slices.is_listed()
            && self.gateways.iter().all(|(_, slices)| slices.is_listed())
    }

    /// The Deployments that are functions.
    pub fn workloads(&self) -> Vec<Workload> {
        self.workloads.items().into_values().collect()
    }

    /// Returns the gateways' pods and a version that rises whenever they change, or `None` if there is no Service of
    /// gateways.
    pub fn gateways(&self) -> Option<(Vec<Pod>, u64)> {
        let (_, slices) = self.gateways.as_ref()?;
        let items = slices.items();
        Some((
            endpoints::pods(items.values(), None).unwrap_or_default(),
            items.values().map(|slice| slice.version).max().unwrap_or(0),
        ))
    }

    /// Stops all scaling down, since there may soon be no gateway to wake a function.
    pub fn leave(&self) {
        self.is_leaving.store(true, Relaxed);
    }

    fn listen(&self, key: Key, listener: &Arc<Notify>) {
        let mut listeners = self.listeners.lock();
        if listeners.len() == listeners.capacity() {
            listeners.retain(|_, listeners| listeners.iter().any(|listener| listener.strong_count() > 0));
        }
        let listeners = listeners.entry(key).or_default();
        listeners.retain(|listener| listener.strong_count() > 0);
        listeners.push(Arc::downgrade(listener));
    }

    fn notify_listeners(&self, key: &Key) {
        self.listeners
            .lock()
            .get(key)
            .into_iter()
            .flatten()
            .filter_map(Weak::upgrade)
            .for_each(|listener| listener.notify_one());
    }
}
