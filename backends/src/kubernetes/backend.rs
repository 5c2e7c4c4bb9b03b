//! Passes a pool's wishes on to its Deployment's controller.

use std::sync::Arc;

use parking_lot::Mutex;
use preheat_core::{Duration, InstanceId, Reason};
use tokio::sync::Notify;

use super::controller::DeploymentController;
use super::{Kubernetes, Target, Workload};
use crate::{Backend, Observer, Resize, Survivor};

/// It serves one pool, once.
#[derive(Clone)]
pub(crate) struct Pods {
    pub(super) kubernetes: Arc<Kubernetes>,
    pub(super) target: Target,
    version: u64,
    pub(super) orders: Arc<Mutex<Orders>>,
    pub(super) wake: Arc<Notify>,
}

#[derive(Default)]
pub(super) struct Orders {
    /// The Deployment as the pool was told of it.
    pub(super) found: (u32, u64),
    pub(super) start: Vec<InstanceId>,
    pub(super) stop: Vec<InstanceId>,
    pub(super) reason: Option<Reason>,
    pub(super) is_let_go: bool,
}

impl Pods {
    pub(crate) fn new(kubernetes: Arc<Kubernetes>, target: Target, version: u64) -> Self {
        Self { kubernetes, target, version, orders: Arc::default(), wake: Arc::default() }
    }

    fn order(&self, change: impl FnOnce(&mut Orders)) {
        change(&mut self.orders.lock());
        self.wake.notify_one();
    }

    pub(super) fn workload(&self) -> Option<Workload> {
        self.kubernetes.workloads.get(&self.target.deployment).filter(|found| found.subject.uid == self.target.uid)
    }
}

impl Backend for Pods {
    fn resize(&self, Resize { start, victims, reason, .. }: Resize, _: Arc<dyn Observer>) {
        self.order(|orders| {
            orders.start.extend(start);
            orders.stop.extend(victims);
            orders.reason = Some(reason);
        });
    }

    fn version(&self) -> u64 {
        self.version
    }

    fn survivors(&self) -> Vec<Survivor> {
        let found = self.workload().map_or((0, 0), |workload| (workload.replicas, workload.version));
        self.orders.lock().found = found;
        // No pool may have more.
        vec![
            Survivor { name: format!("a pod of {}", self.target.deployment), is_current: true };
            found.0.min(preheat_core::Settings::MAX_INSTANCES as _) as usize
        ]
    }

    fn adopt(&self, id: InstanceId, _: Survivor, _: Arc<dyn Observer>) {
        self.order(|orders| orders.start.push(id));
    }

    fn attach(&self, drain_timeout: Duration, observer: Arc<dyn Observer>) {
        tokio::spawn(DeploymentController::new(self.clone(), drain_timeout, observer).run());
    }

    fn let_go(&self) {
        self.order(|orders| orders.is_let_go = true);
    }

    fn rolls_out_itself(&self) -> bool {
        true
    }

    fn outlives_gateway(&self) -> bool {
        true
    }
}
