//! The Kubernetes backend, which passes a pool's requests to the controller of its Deployment.

mod controller;

use std::sync::Arc;

use parking_lot::Mutex;
use preheat_core::{Duration, InstanceId, Reason};
use tokio::sync::Notify;

use self::controller::DeploymentController;
use super::{Kubernetes, Target, Workload};
use crate::{Backend, Observer, Resize, Survivor};

/// The backend of one Deployment. It serves a single pool and cannot be reused.
#[derive(Clone)]
pub(crate) struct PodsBackend {
    pub(super) kubernetes: Arc<Kubernetes>,
    pub(super) target: Target,
    version: u64,
    pub(super) requests: Arc<Mutex<Requests>>,
    pub(super) wake: Arc<Notify>,
}

#[derive(Default)]
pub(super) struct Requests {
    /// The Deployment's replica count and resource version when the pool claimed its survivors.
    pub(super) found: (u32, u64),
    pub(super) start: Vec<InstanceId>,
    pub(super) stop: Vec<InstanceId>,
    pub(super) reason: Option<Reason>,
    pub(super) is_closed: bool,
}

impl PodsBackend {
    pub(crate) fn new(kubernetes: Arc<Kubernetes>, target: Target, version: u64) -> Self {
        Self { kubernetes, target, version, requests: Arc::default(), wake: Arc::default() }
    }

    fn update_requests(&self, change: impl FnOnce(&mut Requests)) {
        change(&mut self.requests.lock());
        self.wake.notify_one();
    }

    pub(super) fn workload(&self) -> Option<Workload> {
        self.kubernetes.workloads.get(&self.target.deployment).filter(|found| found.subject.uid == self.target.uid)
    }
}

impl Backend for PodsBackend {
    fn resize(&self, Resize { start, victims, reason, .. }: Resize, _: Arc<dyn Observer>) {
        self.update_requests(|requests| {
            requests.start.extend(start);
            requests.stop.extend(victims);
            requests.reason = Some(reason);
        });
    }

    fn version(&self) -> u64 {
        self.version
    }

    fn survivors(&self, _parks: bool) -> Vec<Survivor> {
        let found = self.workload().map_or((0, 0), |workload| (workload.replicas, workload.version));
        self.requests.lock().found = found;
        // A pool cannot have more than `MAX_INSTANCES` instances.
        vec![
            Survivor { name: format!("a pod of {}", self.target.deployment), is_current: true };
            found.0.min(preheat_core::Settings::MAX_INSTANCES as _) as usize
        ]
    }

    fn adopt(&self, id: InstanceId, _: Survivor, _: Arc<dyn Observer>) {
        self.update_requests(|requests| requests.start.push(id));
    }

    fn attach(&self, drain_timeout: Duration, observer: Arc<dyn Observer>) {
        tokio::spawn(DeploymentController::new(self.clone(), drain_timeout, observer).run());
    }

    fn detach(&self) {
        self.update_requests(|requests| requests.is_closed = true);
    }

    fn rolls_out_itself(&self) -> bool {
        true
    }

    fn outlives_gateway(&self) -> bool {
        true
    }
}
