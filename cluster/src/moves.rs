//! How the placer and a gateway agree on moving a pod. It is written on the Deployment, so that it outlives either.

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use serde::{Deserialize, Serialize};

/// A move that takes longer is given up.
const MAX_SECONDS: u64 = 600;

/// A pod that is to be replaced, and then evicted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Move {
    /// Its name.
    pub pod: String,
    /// The node that it leaves.
    pub node: String,
    /// The Deployment's count before.
    pub replicas: u32,
    /// In seconds since 1970.
    pub since: i64,
    /// Whether the replacement is ready and the disruption budgets agree, so that the pod should get no more calls.
    pub is_draining: bool,
}

impl Move {
    /// On the Deployment, as JSON.
    pub const ANNOTATION: &str = "com.preheat.move";
    /// On the pod: the gateway has no calls there. It holds the move's `since`.
    pub const DRAINED: &str = "com.preheat.drained";

    /// One that begins now.
    pub fn new(pod: &str, node: &str, replicas: u32) -> Self {
        Self { pod: pod.into(), node: node.into(), replicas, since: Timestamp::now().as_second(), is_draining: false }
    }

    /// That of a Deployment.
    pub fn read(deployment: &Deployment) -> Option<Self> {
        serde_json::from_str(deployment.annotations().get(Self::ANNOTATION)?).ok()
    }

    /// In seconds.
    pub fn age(&self) -> u64 {
        Timestamp::now().as_second().abs_diff(self.since)
    }

    /// Whether it is to be given up.
    pub fn is_overdue(&self) -> bool {
        self.age() > MAX_SECONDS
    }
}
